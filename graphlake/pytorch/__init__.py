"""Programs that `torch.export.save` wrote. They are read from their JSON, without torch."""
