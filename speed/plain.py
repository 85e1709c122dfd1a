"""The script that one would write with timm and a DataLoader, on `learn`'s default backbone.

    python speed/plain.py learn|predict|audit WEIGHTS PHOTOS DEVICE ALTERED

Its audit passes ALTERED more images through the model, as many as ours does. It neither makes
them nor writes a report, so it is a lower bound on such a script.
"""

import os
import sys

import timm
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

BATCH = 32


@torch.inference_mode()
def main(command, weights, photos, device, altered):
    name = "vit_small_patch14_dinov2.lvd142m"
    model = timm.create_model(name, pretrained=True, num_classes=0, img_size=224).eval().to(device)
    config = timm.data.resolve_data_config({"input_size": (3, 224, 224)}, model=model)
    folder = ImageFolder(photos, timm.data.create_transform(**config))
    loader = DataLoader(folder, BATCH, num_workers=min(os.cpu_count(), 16))
    features = torch.cat([model(images.to(device)).cpu() for images, _ in loader])
    labels = torch.tensor(folder.targets)
    if command == "learn":
        ridge = features.T @ features + torch.eye(features.shape[1])
        torch.save(torch.linalg.solve(ridge, features.T @ F.one_hot(labels).float()), weights)
        return
    answers = (features @ torch.load(weights, weights_only=True)).argmax(1)
    if command == "predict":
        for (path, _), answer in zip(folder.samples, answers, strict=True):
            print(path, folder.classes[answer])
        return
    for rows in torch.arange(int(altered)).split(BATCH):
        model(torch.rand(len(rows), 3, 224, 224, device=device)).cpu()
    print((answers == labels).float().mean())


if __name__ == "__main__":
    main(*sys.argv[1:])
