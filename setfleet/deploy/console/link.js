// The connection to the gateway. It reconnects by itself, and keeps nothing to send later.

const hex = (text) => [...new TextEncoder().encode(text)].map((byte) => byte.toString(16).padStart(2, "0")).join("");

export async function rolesOf(token) {
  if (!/^[ -~]+$/.test(token)) return [];
  return (await fetch("role", { headers: { Authorization: `Bearer ${token}` } })).json();
}

export class Link {
  #socket;

  // `on` has open, state, picture, close and refusal.
  constructor(token, name, on) {
    const url = new URL("console", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const connect = () => {
      const socket = (this.#socket = new WebSocket(url, ["setfleet", `token.${hex(token)}`]));
      socket.binaryType = "arraybuffer";
      socket.onopen = () => {
        this.send({ type: "join", name });
        on.open();
      };
      socket.onmessage = async ({ data }) => {
        if (typeof data === "string") {
          const message = JSON.parse(data);
          return on[message.type](message);
        }
        const head = new DataView(data);
        const picture = await createImageBitmap(new Blob([data.slice(5)], { type: "image/jpeg" }));
        on.picture(head.getUint32(0, true), head.getUint8(4), picture);
      };
      socket.onclose = ({ reason }) => {
        on.close(reason);
        setTimeout(connect, 1000);
      };
    };
    connect();
  }

  // Returns whether it went out.
  send(message) {
    const open = this.#socket.readyState === WebSocket.OPEN;
    if (open) this.#socket.send(JSON.stringify(message));
    return open;
  }
}
