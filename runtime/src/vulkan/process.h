// Drivers do not survive fork(): the child has their locks and queues, but not their threads.
#pragma once

namespace vkd {

// Lives for as long as a driver is in use. Throws in a child that was forked while another lived.
class ProcessClaim {
 public:
  ProcessClaim();
  ProcessClaim(const ProcessClaim&) = delete;
  ProcessClaim& operator=(const ProcessClaim&) = delete;
  ~ProcessClaim();
};

// Whether this process was forked from one that held a claim.
bool was_forked();
void refuse_if_forked();

}  // namespace vkd
