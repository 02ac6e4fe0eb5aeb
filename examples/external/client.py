"""A simulator that calls a run for its actions, until the run ends: python client.py [HOST:PORT]"""

import json
import os
import sys
import time
import uuid
from contextlib import suppress
from http.client import HTTPConnection, HTTPException

import gymnasium as gym

server = HTTPConnection(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9900", timeout=60)
headers = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('RAY_RL_TOKEN', '')}"}


def act(request):
    for _ in range(60):  # a request that is sent again is not learned twice
        with suppress(OSError, HTTPException):
            server.request("POST", "/act", json.dumps(request).encode(), headers)
            response = server.getresponse()
            answer = json.load(response)
            if response.status == 200:
                return answer
            if response.status not in (429, 503):
                sys.exit(0 if response.status == 410 else answer["error"])  # 410: the run has ended
        server.close()
        time.sleep(1)
    sys.exit("the run does not answer.")


env = gym.make("CartPole-v1")
while True:
    episode = str(uuid.uuid4())
    observation, _ = env.reset()
    answer = act({"episode": episode, "observation": observation.tolist()})
    while answer["action"] is not None:
        observation, reward, terminated, truncated, _ = env.step(answer["action"])
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        answer = act({"episode": episode, "observation": observation.tolist(), "state": answer["state"], **outcome})
