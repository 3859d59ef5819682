"""Rewrites a whole network: each convolution absorbs the batch norm, shortcut and ReLU that follow it."""

import operator
from collections.abc import Callable

from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from framesift.models.features.rewrites import Conv

# Given a convolution and whether a ReLU follows, a module that takes the input and perhaps a shortcut.
Fuser = Callable[[Conv, bool], nn.Module]


def fuse(body: nn.Module, make_fused: Fuser) -> fx.GraphModule:
    """A new module; `body` stays as it is."""
    graph = fx.Tracer().trace(body)
    modules = {node: body.get_submodule(str(node.target)) for node in graph.nodes if node.op == "call_module"}
    for node, module in modules.items():
        if isinstance(module, nn.Identity):
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)

    for node, conv in list(modules.items()):
        if not isinstance(conv, Conv):
            continue
        chain, inputs = [node], node.all_input_nodes
        if (user := _only_user(node)) and isinstance(norm := modules.get(user), nn.BatchNorm2d | nn.BatchNorm3d):
            conv = fuse_conv_bn_eval(conv, norm)
            chain.append(user)
        if (user := _only_user(chain[-1])) and (shortcut := _shortcut(user, chain[-1])):
            inputs.append(shortcut)
            chain.append(user)
        if relu := bool((user := _only_user(chain[-1])) and isinstance(modules.get(user), nn.ReLU)):
            chain.extend(chain[-1].users)
        with graph.inserting_before(chain[-1]):
            fused = graph.create_node("call_module", f"fused_{node.name}", tuple(inputs))
        modules[fused] = make_fused(conv, relu)
        chain[-1].replace_all_uses_with(fused)
        for absorbed in reversed(chain):
            graph.erase_node(absorbed)

    return fx.GraphModule({node.target: modules[node] for node in graph.nodes if node in modules}, graph)


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _shortcut(addition: fx.Node, branch: fx.Node) -> fx.Node | None:
    """What is added to the branch, provided that nothing reads it later: a fused convolution may overwrite it."""
    if addition.target not in (operator.add, operator.iadd) or len(addition.all_input_nodes) != 2:
        return None
    (other,) = (node for node in addition.all_input_nodes if node is not branch)
    is_spare = other.op != "placeholder" and other not in branch.all_input_nodes and max(other.users) is addition
    return other if is_spare else None
