#pragma once

#include <list>
#include <optional>
#include <unordered_map>

#include "graph/op.h"

namespace kiln {

/// What is computed: ops in an order that they can run in, and who writes and reads each tensor.
class OpGraph {
 public:
  OpGraph() = default;
  OpGraph(const OpGraph&) = delete;  // The links point into the list.
  OpGraph& operator=(const OpGraph&) = delete;

  auto begin() const { return nodes_.begin(); }
  auto end() const { return nodes_.end(); }
  bool empty() const { return nodes_.empty(); }

  /// Null for a parameter, an input or a constant.
  const OpNode* producer(Tensor tensor) const { return links_of(tensor).producer; }
  /// An op is listed once for each time that it names the tensor.
  const std::vector<const OpNode*>& readers(Tensor tensor) const { return links_of(tensor).readers; }

  /// A user's gradient rule may read any tensor, even one that fusion has left uncomputed. The op that
  /// wrote such an input is put back first, unless the tensor has been given a home, and so is fed.
  void insert(const OpNode& node);
  void erase(const OpNode& node);
  /// Has `insert` put its ops ahead of `node`, or last if that is null. Returns where it put them until now.
  const OpNode* insert_before(const OpNode* node);

 private:
  struct Links {
    const OpNode* producer = nullptr;
    std::vector<const OpNode*> readers;
    std::optional<OpNode> erased_producer;
  };

  const Links& links_of(Tensor tensor) const;

  std::list<OpNode> nodes_;
  std::list<OpNode>::iterator cursor_ = nodes_.end();
  std::unordered_map<const OpNode*, std::list<OpNode>::iterator> places_;
  std::unordered_map<int, Links> links_;
};

}  // namespace kiln
