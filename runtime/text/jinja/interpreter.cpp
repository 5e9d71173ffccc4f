#include "jinja/interpreter.h"

#include <array>
#include <utility>

#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace vkd::language::jinja {
namespace {

enum class Flow { kOn, kBreak, kContinue };

// The variables of a template, a macro's call or a loop's turn.
class Scope {
 public:
  Scope(Heap& heap, Scope* outer, Variables variables = {})
      : heap_(heap), outer_(outer), variables_(std::move(variables)) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  Flow run(const Json& statements, Marked& out) {
    const Heap::Level level(heap_);
    for (const Json& node : items(statements)) {
      if (const Flow flow = execute(node, out); flow != Flow::kOn) return flow;
    }
    return Flow::kOn;
  }

 private:
  Value look_up(const std::string& name) const {
    for (const Scope* scope = this; scope; scope = scope->outer_) {
      const auto found = scope->variables_.find(name);
      if (found != scope->variables_.end()) return found->second;
    }
    return global_function(heap_, name);
  }

  void assign(const Json& target, Value value) {
    const std::string& type = string_of(target.at(0));
    if (type == "Name") {
      variables_[string_of(target.at(1))] = std::move(value);
    } else if (type == "NSRef") {
      const Value space = look_up(string_of(target.at(1)));
      if (!space.is(Kind::kNamespace)) misuse("it assigns to what is no namespace");
      set_entry(heap_, space, heap_.literal(string_of(target.at(2))), std::move(value));
    } else {
      const auto& names = items(target.at(1));
      const List values = elements_of(heap_, value);
      if (values.size() != names.size()) misuse("it unpacks the wrong number of values");
      for (size_t i = 0; i < names.size(); ++i) assign(names[i], values[i]);
    }
  }

  Value rendered(const Json& statements) {
    Marked text;
    Scope(heap_, this).run(statements, text);
    return heap_.string(std::move(text));
  }

  Flow execute(const Json& node, Marked& out) {
    heap_.charge(1);
    const std::string& type = string_of(node.at(0));
    if (type == "Break" || type == "Continue")
      return type == "Break" ? Flow::kBreak : Flow::kContinue;
    if (type == "If") return branch(node, out);
    if (type == "For") return loop(node, out);
    if (type == "Scope") return Scope(heap_, this).run(node.at(1), out);
    if (type == "With") {
      Scope inner(heap_, this);
      const List values = evaluate_all(node.at(2));
      for (size_t i = 0; i < values.size(); ++i) inner.assign(node.at(1).at(i), values[i]);
      return inner.run(node.at(3), out);
    }
    if (type == "Output") {
      for (const Json& each : items(node.at(1))) heap_.append(out, text_of(heap_, evaluate(each)));
    } else if (type == "Assign") {
      assign(node.at(1), evaluate(node.at(2)));
    } else if (type == "AssignBlock") {
      assign(node.at(1), filtered(node.at(2), rendered(node.at(3))));
    } else if (type == "FilterBlock") {
      heap_.append(out, text_of(heap_, filtered(node.at(2), rendered(node.at(1)))));
    } else if (type == "Macro") {
      variables_[string_of(node.at(1))] = macro(node);
    } else if (type == "CallBlock") {
      heap_.append(out, text_of(heap_, call(node.at(1), macro(node))));
    } else {
      unsupported("statement", type);
    }
    return Flow::kOn;
  }

  Flow branch(const Json& node, Marked& out) {
    if (evaluate(node.at(1)).is_true()) return run(node.at(2), out);
    for (const Json& other : items(node.at(3))) {
      if (evaluate(other.at(1)).is_true()) return run(other.at(2), out);
    }
    return run(node.at(4), out);
  }

  Flow loop(const Json& node, Marked& out) {
    const Json &target = node.at(1), &condition = node.at(5);
    List all;
    for (Value& each : elements_of(heap_, evaluate(node.at(2)))) {
      Scope turn(heap_, this);
      turn.assign(target, each);
      if (condition.is_null() || turn.evaluate(condition).is_true()) all.push_back(std::move(each));
    }
    List entries;
    for (const char* name : {"index0", "index", "first", "last", "revindex0", "revindex", "length",
                             "previtem", "nextitem"}) {
      entries.insert(entries.end(), {heap_.literal(name), {}});
    }
    const Value about = heap_.list(std::move(entries), Kind::kNamespace);
    for (size_t at = 0, count = all.size(); at < count; ++at) {
      const bool is_last = at + 1 == count;
      const std::array facts = {
          Value::count(at),        Value::count(at + 1),         Value::boolean(at == 0),
          Value::boolean(is_last), Value::count(count - at - 1), Value::count(count - at),
          Value::count(count),     at ? all[at - 1] : Value(),   is_last ? Value() : all[at + 1]};
      heap_.charge(facts.size());
      for (size_t i = 0; i < facts.size(); ++i) (*about.items)[2 * i + 1] = facts[i];
      Scope turn(heap_, this, {{"loop", about}});
      turn.assign(target, all[at]);
      if (turn.run(node.at(3), out) == Flow::kBreak) break;
    }
    return all.empty() ? Scope(heap_, this).run(node.at(4), out) : Flow::kOn;
  }

  // A macro and a call block both have their parameters, defaults and body as fields 2 to 4.
  Value macro(const Json& node) {
    if (!life_) life_ = std::make_shared<char>();
    return heap_.function([this, &node, life = std::weak_ptr<char>(life_)](const Arguments& given) {
      if (life.expired()) unsupported("macro of a block that has ended", "call");
      const auto &names = items(node.at(2)), &defaults = items(node.at(3));
      Scope inner(heap_, this, {{"caller", given.get("caller")}});
      for (size_t i = 0; i < names.size(); ++i) {
        heap_.charge(given.named.size() + 1);
        Value value = given.get(i, string_of(names[i].at(1)));
        const size_t left = names.size() - i;
        if (value.is(Kind::kUndefined) && i >= given.positional.size() && left <= defaults.size()) {
          value = inner.evaluate(defaults[defaults.size() - left]);
        }
        inner.assign(names[i], std::move(value));
      }
      return inner.rendered(node.at(4));
    });
  }

  List evaluate_all(const Json& nodes) {
    List values;
    for (const Json& each : items(nodes)) values.push_back(evaluate(each));
    return values;
  }

  // From the four fields that start at `first`.
  Arguments arguments(const Json& node, size_t first) {
    if (!node.at(first + 2).is_null() || !node.at(first + 3).is_null())
      unsupported("operator", "*");
    Arguments given{evaluate_all(node.at(first)), {}};
    for (const Json& each : items(node.at(first + 1))) {
      given.named.emplace_back(string_of(each.at(1)), evaluate(each.at(2)));
    }
    return given;
  }

  // In a block's chain of filters, the innermost has no operand, and takes the block's text.
  Value filtered(const Json& node, const Value& block) {
    if (node.is_null()) return block;
    if (string_of(node.at(0)) != "Filter") return evaluate(node);
    const Heap::Level level(heap_);
    const Value operand = filtered(node.at(1), block);
    return apply_filter(heap_, string_of(node.at(2)), operand, arguments(node, 3));
  }

  Value call(const Json& node, const Value& caller) {
    const Json& callee = node.at(1);
    Arguments given = arguments(node, 2);
    if (!caller.is_absent()) given.named.emplace_back("caller", caller);
    if (string_of(callee.at(0)) != "Getattr") return heap_.call(evaluate(callee), given);
    const Value whole = evaluate(callee.at(1));
    const std::string& name = string_of(callee.at(2));
    if (whole.is(Kind::kString)) return string_method(heap_, *whole.string, name, given);
    const Value method = attribute_of(heap_, whole, name);
    if (method.is(Kind::kUndefined)) unsupported("method", name);
    return heap_.call(method, given);
  }

  Value subscript(const Json& node) {
    const Value whole = evaluate(node.at(1));
    const Json& key = node.at(2);
    if (string_of(key.at(0)) != "Slice") return item_of(heap_, whole, evaluate(key));
    return slice_of(heap_, whole, evaluate(key.at(1)), evaluate(key.at(2)), evaluate(key.at(3)));
  }

  Value comparisons(const Json& node) {
    Value left = evaluate(node.at(1));
    for (const Json& operand : items(node.at(2))) {
      const Value right = evaluate(operand.at(2));
      if (!compare(heap_, string_of(operand.at(1)), std::exchange(left, right), right)) {
        return Value::boolean(false);
      }
    }
    return Value::boolean(true);
  }

  Value collection(const std::string& type, const Json& parts) {
    if (type == "Concat") {
      Marked text;
      for (const Json& each : items(parts)) heap_.append(text, text_of(heap_, evaluate(each)));
      return heap_.string(std::move(text));
    }
    if (type != "Dict") {
      return heap_.list(evaluate_all(parts), type == "List" ? Kind::kList : Kind::kTuple);
    }
    const Value dict = heap_.list({}, Kind::kDict);
    for (const Json& pair : items(parts)) {
      set_entry(heap_, dict, evaluate(pair.at(1)), evaluate(pair.at(2)));
    }
    return dict;
  }

  Value operation(const std::string& type, const Json& node) {
    const Value first = evaluate(node.at(1));
    if (type == "Not") return Value::boolean(!first.is_true());
    if (type == "Neg" || type == "Pos") {
      return calculate(heap_, type == "Neg" ? "Sub" : "Add", Value::whole(0), first);
    }
    if (type == "CondExpr") return evaluate(node.at(first.is_true() ? 2 : 3));
    if (type == "And" || type == "Or") {
      return first.is_true() == (type == "And") ? evaluate(node.at(2)) : first;
    }
    if (type == "Getattr") return attribute_of(heap_, first, string_of(node.at(2)));
    if (type == "Test") {
      return Value::boolean(passes_test(heap_, string_of(node.at(2)), first, arguments(node, 3)));
    }
    return calculate(heap_, type, first, evaluate(node.at(2)));
  }

  // A part that the template leaves out is undefined.
  Value evaluate(const Json& node) {
    if (node.is_null()) return {};
    const Heap::Level level(heap_);
    const std::string& type = string_of(node.at(0));
    if (type == "Const" || type == "TemplateData") return value_of(heap_, node.at(1), true);
    if (type == "Name") return look_up(string_of(node.at(1)));
    if (type == "Filter") return filtered(node, {});
    if (type == "Call") return call(node, {});
    if (type == "Getitem") return subscript(node);
    if (type == "Compare") return comparisons(node);
    if (type == "List" || type == "Tuple" || type == "Dict" || type == "Concat") {
      return collection(type, node.at(1));
    }
    return operation(type, node);
  }

  Heap& heap_;
  Scope* outer_;
  Variables variables_;
  std::shared_ptr<char> life_;  // by which its macros know that it has ended
};

}  // namespace

Marked render(Heap& heap, const Json& statements, Variables variables) {
  Marked out;
  Scope(heap, nullptr, std::move(variables)).run(statements, out);
  return out;
}

}  // namespace vkd::language::jinja
