"""Trains a small classifier with PyTorch, fed by forked workers. Usage: trains.py STEPS [leak]

With "leak" it keeps each step's loss, and so its graph."""
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCH, STEPS_PER_EPOCH = 8, 100

torch.manual_seed(1)
torch.set_num_threads(1)
images = torch.rand(BATCH * STEPS_PER_EPOCH, 3, 12, 12)
batches = DataLoader(TensorDataset(images, (images.mean((1, 2, 3)) > 0.5).long()), BATCH, num_workers=2)
model = nn.Sequential(nn.Conv2d(3, 6, 5), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(96, 2))
optimizer = torch.optim.AdamW(model.parameters())
losses = []
for _ in range(int(sys.argv[1]) // STEPS_PER_EPOCH):
    for inputs, labels in batches:
        loss = nn.CrossEntropyLoss()(model(inputs), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if "leak" in sys.argv:
            losses.append(loss)
