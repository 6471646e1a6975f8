"""The toy sweep, in which no wave goes on before a given number of waves are training at once."""

import sys
import threading

from sgjax import cli
from sgjax.engine.wave import Wave
from tests.toy import TOY

if __name__ == "__main__":
    meeting, devices, advance = threading.Barrier(int(sys.argv[1])), set(), Wave.advance

    def together(wave):
        advance(wave)
        devices.update(device.id for device in wave._state.active.devices())
        meeting.wait(120)

    Wave.advance = together
    cli.launch(TOY, arguments=sys.argv[2:])
    print("met on devices", sorted(devices))
