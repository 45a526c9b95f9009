"""A saved policy's episodes as a video."""

from contextlib import closing
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
from gymnasium.error import DependencyNotInstalled

from deeprl.envs import building
from deeprl.errors import UserError, needs_extra
from deeprl.evaluation.episodes import BENCHMARK_SEED, episode_limit
from deeprl.evaluation.scoring import scoring_env
from deeprl.runs.saved import Saved
from deeprl.settings import Job

OSMESA = "without a display, MuJoCo needs OSMesa (Debian: apt-get install libosmesa6)"


def record(job: Job, policy: Saved, path: Path, episodes: int) -> None:
    if job.env.kind not in ("gym", "log"):
        raise UserError(f"env={job.env.name} has nothing to film")
    if path.suffix.lower() == ".mp4":
        with needs_extra("video"):
            import imageio_ffmpeg  # noqa: F401
    with closing(building.task(scoring_env(job))) as task:
        limit = episode_limit(task)
    try:
        with building.gym_factory(scoring_env(job), render_mode="rgb_array")() as env:
            fps = env.metadata.get("render_fps", 30)
            timing = (
                {"duration": 1000 / fps, "loop": 0}
                if path.suffix.lower() == ".gif"
                else {"fps": fps, "macro_block_size": 2}
            )
            with imageio.get_writer(path, mode="I", **timing) as video:
                for episode in range(episodes):
                    obs, info = env.reset(seed=BENCHMARK_SEED + episode)
                    for _ in range(limit):
                        video.append_data(np.asarray(env.render()))
                        mask = info.get("action_mask") if policy.codec.masked else None
                        obs, _, terminated, truncated, info = env.step(policy(obs, mask))
                        if terminated or truncated:
                            break
    except DependencyNotInstalled:
        raise UserError(f"{job.env.id} needs a renderer: install deeprl with its [video] extra") from None
    except UserError:
        raise
    except (ImportError, AttributeError, RuntimeError, ValueError) as error:
        raise UserError(f"cannot render {job.env.id} ({error}): {OSMESA}") from None
