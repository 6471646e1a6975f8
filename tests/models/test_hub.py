"""Fetching a checkpoint where the network refuses."""

import http.server
import os
import subprocess
import sys
import threading

import pytest

from tests.helpers import ROOT

pytest.importorskip("huggingface_hub")


class RefusingProxy(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(403)


def test_a_proxy_that_refuses_the_hub_gives_a_usage_error():
    with http.server.HTTPServer(("127.0.0.1", 0), RefusingProxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{proxy.server_port}"  # Also the Hub's, so nothing leaves the machine.
        # In a process of its own, since huggingface_hub reads these when it is imported.
        variables = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        variables |= {
            "HTTPS_PROXY": f"http://{address}",
            "HF_ENDPOINT": f"https://{address}",
            "HF_HOME": "home",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PYTHONPATH": str(ROOT),
        }
        command = [sys.executable, "-c", "from sgjax.models import hub; hub.outline('hf:a/b')"]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        proxy.shutdown()
    last_line = done.stderr.splitlines()[-1]
    assert "UsageError" in last_line and "(ProxyError)" in last_line
