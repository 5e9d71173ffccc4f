// Comparing, indexing and arithmetic.
#pragma once

#include "jinja/value.h"

namespace vkd::language::jinja {

bool is_equal(Heap& heap, const Value& a, const Value& b);
bool is_less(Heap& heap, const Value& a, const Value& b);
// By Jinja's names: eq, ne, lt, lteq, gt, gteq, in and notin.
bool compare(Heap& heap, std::string_view name, const Value& a, const Value& b);
// By the names of Jinja's nodes, such as FloorDiv.
Value calculate(Heap& heap, std::string_view name, const Value& a, const Value& b);

// What a loop over it visits.
List elements_of(Heap& heap, const Value& value);
size_t length_of(Heap& heap, const Value& value);
// In a dict or a namespace; null if it lacks the key.
Value* entry_of(Heap& heap, const Value& mapping, const Value& key);
void set_entry(Heap& heap, const Value& mapping, const Value& key, Value value);
Value item_of(Heap& heap, const Value& whole, const Value& key);
Value slice_of(Heap& heap, const Value& whole, const Value& start, const Value& stop,
               const Value& step);
// Where `part` next is in `text`, or npos.
size_t find_in(Heap& heap, std::string_view text, std::string_view part, size_t from = 0);

}  // namespace vkd::language::jinja
