"""The dynamics of Gymnasium's CartPole, Pendulum and mountain cars, in a form that can be traced."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_PACKAGE = "gymnasium.envs.classic_control."


class Control(NamedTuple):
    """`describe` takes the values of `parameters`, and gives keywords of `from_dynamics`."""

    parameters: tuple[str, ...]
    describe: Callable[..., dict[str, Any]]


def _cart_pole(
    g: float,
    pole: float,
    total: float,
    arm: float,
    moment: float,
    push: float,
    dt: float,
    method: str,
    tilt: float,
    edge: float,
) -> dict[str, Any]:
    def step(state: Any, action: int) -> Any:
        x, v, angle, spin = state
        sine, cosine = math.sin(angle), math.cos(angle)
        drive = ((push if action else -push) + moment * spin**2 * sine) / total
        turning = (g * sine - cosine * drive) / (arm * (4 / 3 - pole * cosine**2 / total))
        v_next, spin_next = v + dt * (drive - moment * turning * cosine / total), spin + dt * turning
        v, spin = (v, spin) if method == "euler" else (v_next, spin_next)
        return x + dt * v, v_next, angle + dt * spin, spin_next

    # Speeds have no bounds of their own. These are about the most that the track and the angle leave room for.
    kick, torque = abs(push / total), abs(push / total / (arm * (4 / 3 - pole / total)))
    fastest = float(f"{math.sqrt(4 * edge * max(abs(g) * math.tan(min(tilt, 0.8)), kick / 8)) + dt * kick:.2g}")
    quickest = float(f"{math.sqrt(4 * tilt * torque) + dt * torque:.2g}")
    bounds = {
        "x": (-edge, edge),
        "x_dot": (-fastest, fastest),
        "theta": (-tilt, tilt),
        "theta_dot": (-quickest, quickest),
    }
    starts = {name: (max(low, -0.05), min(high, 0.05)) for name, (low, high) in bounds.items()}
    unsafe = f"abs(x)>{edge} | abs(theta)>{tilt}"
    return {"step": step, "bounds": bounds, "actions": [0, 1], "initial": starts, "unsafe": unsafe}


def _pendulum(g: float, mass: float, length: float, dt: float, fastest: float, strongest: float) -> dict[str, Any]:
    def step(state: Any, action: Any) -> Any:
        angle, spin = state
        torque = min(max(action[0], -strongest), strongest)
        spin += (3 * g / (2 * length) * math.sin(angle) + 3 / (mass * length**2) * torque) * dt
        spin = min(max(spin, -fastest), fastest)
        return angle + spin * dt, spin

    bounds = {"theta": (-math.pi, math.pi), "theta_dot": (-fastest, fastest)}
    starts = {"theta_dot": (max(-1, -fastest), min(1, fastest))}
    return {"step": step, "bounds": bounds, "initial": starts, "periodic": ["theta"]}


def _car(
    thrust: Callable[[Any], Any], g: float, left: float, right: float, fastest: float, flag: float, speed: float
) -> dict[str, Any]:
    def step(state: Any, action: Any) -> Any:
        position, velocity = state
        velocity = min(max(velocity + (thrust(action) - g * math.cos(3 * position)), -fastest), fastest)
        position = min(max(position + velocity, left), right)
        return position, 0 if position <= left and velocity < 0 else velocity

    bounds, goal = {"position": (left, right), "velocity": (-fastest, fastest)}, f"position>={flag} & velocity>={speed}"
    return {
        "step": step,
        "bounds": bounds,
        "initial": {"position": (-0.6, -0.4), "velocity": 0},
        "goal": goal,
        "terminal": goal,
    }


def _mountain_car(force: float, *others: float) -> dict[str, Any]:
    return _car(lambda action: (action - 1) * force, *others) | {"actions": [0, 1, 2]}


def _continuous_car(least: float, most: float, power: float, *others: float) -> dict[str, Any]:
    return _car(lambda action: min(max(action[0], least), most) * power, 0.0025, *others)


_HILL = "min_position max_position max_speed goal_position goal_velocity"
_POLE = (
    "gravity masspole total_mass length polemass_length force_mag tau kinematics_integrator theta_threshold_radians "
    "x_threshold"
)
_KNOWN: dict[str, tuple[str, Callable[..., dict[str, Any]]]] = {
    "cartpole.CartPoleEnv": (_POLE, _cart_pole),
    "cartpole.CartPoleVectorEnv": (_POLE, _cart_pole),
    "pendulum.PendulumEnv": ("g m l dt max_speed max_torque", _pendulum),
    "mountain_car.MountainCarEnv": (f"force gravity {_HILL}", _mountain_car),
    "continuous_mountain_car.Continuous_MountainCarEnv": (f"min_action max_action power {_HILL}", _continuous_car),
}


def control_of(kind: type) -> Control | None:
    """That of one of these very classes."""
    found = _KNOWN.get(f"{kind.__module__}.{kind.__qualname__}".removeprefix(_PACKAGE))
    return Control(tuple(found[0].split()), found[1]) if found and kind.__module__.startswith(_PACKAGE) else None
