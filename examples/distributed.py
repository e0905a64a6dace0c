"""Calibrates and trains on several ranks: torchrun --nproc-per-node 2 examples/distributed.py"""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import netfold

CONFIG = {
    "compression": [
        {
            "algorithm": "magnitude_sparsity",
            "params": {"sparsity_target": 0.75, "sparsity_target_epoch": 2},
        },
        {"algorithm": "quantization"},
    ]
}


def main() -> None:
    torch.manual_seed(0)  # Every rank starts from the same weights.
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
    inputs = torch.randn(256, 16)
    dataset = torch.utils.data.TensorDataset(inputs, inputs[:, :4].argmax(1))
    sampler = torch.utils.data.DistributedSampler[int](dataset)
    loader = torch.utils.data.DataLoader(dataset, 16, sampler=sampler)

    net = netfold.wrap(model, inputs[:2])
    controller = netfold.compress(
        net, CONFIG, loader, transform=lambda item: item[0], process_group=dist.group.WORLD
    )
    parallel = DistributedDataParallel(net)  # After compress: quantizers have parameters.
    optimizer = torch.optim.Adam(parallel.parameters(), 1e-2)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        controller.scheduler.epoch_step()
        for batch, labels in loader:
            controller.scheduler.step()
            optimizer.zero_grad()
            (nn.functional.cross_entropy(parallel(batch), labels) + controller.loss()).backward()
            optimizer.step()
    if dist.get_rank() == 0:
        print(controller.statistics())
        netfold.save(net, "model.safetensors")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
