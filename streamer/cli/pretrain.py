"""Pretrain FEP weights of your own on many logs and on simulated processes.

Run it again to resume. For several GPUs: torchrun --nproc-per-node N -m streamer pretrain ..."""

from streamer.workflows.settings.pretrain import PretrainSettings


def run(settings: PretrainSettings) -> None:
    from streamer.workflows.pretrain import pretrain

    pretrain(settings)
