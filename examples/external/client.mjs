// A simulator that calls a run for its actions, until the run ends: node client.mjs [HOST:PORT]
import { setTimeout as sleep } from "node:timers/promises";

const url = `http://${process.argv[2] ?? "127.0.0.1:9900"}/act`;
const headers = { "Content-Type": "application/json", Authorization: `Bearer ${process.env.RAY_RL_TOKEN ?? ""}` };

async function act(request) {
  for (let tries = 0; tries < 60; tries++) { // a request that is sent again is not learned twice
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(request) }).catch(() => null);
    const answer = await response?.json().catch(() => null);
    if (response?.status === 410) process.exit(); // the run has ended
    if (answer && response.ok) return answer;
    if (answer && ![429, 503].includes(response.status)) throw new Error(answer.error);
    await sleep(1000);
  }
  throw new Error("the run does not answer.");
}

// A pole on a cart (Barto, Sutton and Anderson 1983), 0.02 s later.
function step([x, speed, angle, spin], action) {
  const push = ((action ? 10 : -10) + 0.05 * spin ** 2 * Math.sin(angle)) / 1.1;
  const turn = (9.8 * Math.sin(angle) - Math.cos(angle) * push) / (2 / 3 - Math.cos(angle) ** 2 / 22);
  return [x + 0.02 * speed, speed + 0.02 * (push - (turn * Math.cos(angle)) / 22), angle + 0.02 * spin, spin + 0.02 * turn];
}

for (;;) {
  const episode = crypto.randomUUID();
  let observation = Array.from({ length: 4 }, () => 0.1 * Math.random() - 0.05);
  let answer = await act({ episode, observation });
  for (let steps = 1; answer.action !== null; steps++) {
    observation = step(observation, answer.action);
    const terminated = Math.abs(observation[0]) > 2.4 || Math.abs(observation[2]) > 0.2094;
    answer = await act({ episode, observation, reward: 1, terminated, truncated: steps === 500, state: answer.state });
  }
}
