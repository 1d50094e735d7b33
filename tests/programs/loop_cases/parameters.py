"""Parts of a model that do not learn."""

import copy

import tiny
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.checkpoint import checkpoint

from . import LATE, batches, train, wrap


class Net(nn.Module):
    """`how` is its forward pass."""

    def __init__(self, how=None):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.block = nn.Linear(8, 16), nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Tanh())
        self.head, self.how, self.calls = nn.Linear(16, 1), how, 0

    def forward(self, inputs):
        self.calls += 1
        return self.how(self, inputs) if self.how else self.head(self.block(self.stem(inputs)))


def _sgd(*modules, lr=0.03):
    return torch.optim.SGD([{"params": module.parameters()} for module in modules], lr)


def layer_left_out():
    net = Net()
    train(wrap(net), _sgd(net.stem, net.head))


def head_replaced(at="0"):
    net = Net()
    replace = lambda step: step == int(at) + 1 and setattr(net, "head", copy.deepcopy(net.head))  # noqa: E731
    train(net, steps=int(at) + 50, before=replace)


def _detaching(at=0):
    def how(net, inputs):
        hidden = net.block(net.stem(inputs))
        return net.head(hidden.detach() if net.calls > at else hidden)

    return Net(how)


def detached():
    train(wrap(_detaching(), find_unused_parameters=True))


def detached_late():
    train(_detaching(LATE), steps=LATE + 50)


def detached_and_compiled():
    train(torch.compile(Net(lambda net, inputs: net.head(net.stem(inputs).detach())), backend="aot_eager"), steps=20)


def detached_branch():
    train(Net(lambda net, inputs: net.head((hidden := net.stem(inputs)) + net.block(hidden).detach())))


def cut_by_data():
    train(Net(lambda net, inputs: net.head(net.block(net.stem(inputs).data))))


def checkpoint_after_frozen_layer():
    net = Net(lambda net, inputs: net.head(checkpoint(net.block, net.stem(inputs), use_reentrant=True)))
    net.stem.requires_grad_(False)
    train(net)


def backbone_under_no_grad():
    train(Net(lambda net, inputs: net.head(torch.no_grad()(net.block)(net.stem(inputs)))))


def _in_bfloat16(optimizer_of, before=None):
    net = Net(lambda net, inputs: net.head(net.block(net.stem(inputs.bfloat16()))).float()).bfloat16()
    optimizer = optimizer_of(net.parameters())
    train(net, optimizer, steps=90, before=before and (lambda step: before(optimizer, step)))


def bfloat16():
    _in_bfloat16(lambda parameters: torch.optim.AdamW(parameters, 1e-3))


def bfloat16_warm_up():
    def warm_up(optimizer, step):
        optimizer.param_groups[0]["lr"] = 0.02 * min(step / 70, 1) ** 4

    _in_bfloat16(torch.optim.Adam, warm_up)


def bfloat16_with_kahan_sums():
    class Kahan(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                lost = self.state[parameter].setdefault("lost", torch.zeros_like(parameter))
                old = parameter.clone()
                parameter += lost.sub_(parameter.grad, alpha=0.003)
                lost += old - parameter

    _in_bfloat16(lambda parameters: Kahan(parameters, {"lr": 0.003}))


def autocast():
    net = Net()
    train(torch.autocast("cpu", torch.bfloat16)(net), torch.optim.AdamW(net.parameters(), 1e-3))


def master_copies():
    """The head is in the optimizer itself, and the rest through float32 copies."""
    net = Net(lambda net, inputs: net.head(net.block(net.stem(inputs.bfloat16())).float())).bfloat16()
    halves = [*net.stem.parameters(), *net.block.parameters()]
    masters = [each.detach().float() for each in halves]

    def to_masters(step):
        for half, master in zip(halves, masters, strict=True):
            master.grad = half.grad.float()

    def from_masters(step):
        for half, master in zip(halves, masters, strict=True):
            half.data.copy_(master)
            half.grad.zero_()

    optimizer = torch.optim.Adam([*masters, *net.head.float().parameters()], 1e-3)
    train(net, optimizer, after_backward=to_masters, after=from_masters)


def teacher(inside=""):
    net, teacher = Net(), tiny.network(seed=1)
    optimizer = tiny.sgd(net)
    if inside:
        net.teacher = teacher.eval()

    def loss_of(*pair):
        return mse_loss(*pair) + mse_loss(*(teacher(each.expand(-1, 8)) for each in pair))

    train(net, optimizer, loss_of=loss_of)


def gan_in_one_module():
    pair = nn.ModuleDict({"critic": tiny.network(), "generator": nn.Linear(4, 8)})
    of_critic, of_generator = _sgd(pair.critic), _sgd(pair.generator)
    for step, (real, _) in enumerate(batches(), 1):
        of_critic.zero_grad()
        nn.functional.softplus(-pair.critic(real)).mean().backward()
        nn.functional.softplus(pair.critic(pair.generator(torch.randn(8, 4)))).mean().backward()
        of_critic.step()
        if step % 5 == 0:
            of_generator.zero_grad()
            nn.functional.softplus(-pair.critic(pair.generator(torch.randn(8, 4)))).mean().backward()
            of_generator.step()


def updated_by_hand():
    net = Net()

    def update(step):
        for parameter in net.block.parameters():
            parameter.data -= 0.03 * parameter.grad
            parameter.grad.zero_()

    train(net, _sgd(net.stem, net.head), after=update)


def moving_average_in_the_optimizer():
    def how(net, inputs):
        with torch.no_grad():
            net.average(net.stem(inputs))
        return net.head(net.block(net.stem(inputs)))

    net = Net(how)
    net.average = copy.deepcopy(net.block)
    pairs = list(zip(net.average.parameters(), net.block.parameters(), strict=True))
    train(net, after=lambda step: [mean.data.lerp_(own.data, 0.1) for mean, own in pairs])


def input_gradients():
    train(Net(lambda net, inputs: net.head(net.block(net.stem(inputs.requires_grad_())))))


def unused_pooler_and_head():
    def how(net, inputs):
        hidden = net.block(net.stem(inputs))
        net.pooler(hidden)
        return net.head(hidden)

    net = Net(how)
    net.pooler, net.spare, net.mask_token = nn.Linear(16, 4), nn.Linear(16, 2), nn.Parameter(torch.ones(8))
    train(wrap(net, find_unused_parameters=True))


def rare_expert_and_layer_drop():
    def how(net, inputs):
        hidden = net.stem(inputs)
        hidden = hidden + net.experts[net.calls % 40 == 0](hidden) / 10
        return net.head(hidden + net.block(hidden) / 10 if net.calls % 3 else hidden)

    net = Net(how)
    net.experts = nn.ModuleList(nn.Linear(16, 16) for _ in range(2))
    train(net)


def trained_every_fifth_step():
    def how(net, inputs):
        hidden = net.stem(inputs)
        return net.head(net.block(hidden.detach() if net.calls % 5 else hidden))

    train(Net(how))


def staged_unfreezing():
    net = Net()
    train(net, before=lambda step: net.stem.requires_grad_(step > 30))


def lora():
    net = Net(lambda net, inputs: net.head(net.stem(inputs) + net.up(net.down(inputs)))).requires_grad_(False)
    net.down, net.up = nn.Linear(8, 2, bias=False), nn.Linear(2, 16, bias=False)
    nn.init.zeros_(net.up.weight)
    train(net, tiny.sgd(net, 0.1))


def fsdp2_with_empty_shards():
    from torch.distributed.fsdp import fully_shard

    net = fully_shard(Net(), mesh=dist.init_device_mesh("cpu", (2,)))
    train(net, steps=30, after_backward=lambda step: nn.utils.clip_grad_norm_(net.parameters(), 1.0))
