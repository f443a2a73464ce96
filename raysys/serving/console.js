"use strict";

const byId = (id) => document.getElementById(id);
const picked = new Map();

// Ids and texts reach the page only through textContent, so markup in them stays text.
function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

async function post(route, body) {
  const headers = { "content-type": "application/json" };
  if (byId("key").value) headers.authorization = `Bearer ${byId("key").value}`;
  const response = await fetch(`v1/${route}`, { method: "POST", headers, body: JSON.stringify(body) });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.detail);
  byId("model").textContent = `model ${reply.model}`;
  return reply.results;
}

// Runs `work`, and shows what it returns, or its error, in the form's status line.
function reporting(form, work) {
  return async (event) => {
    event?.preventDefault();
    const status = byId(form).querySelector("[role=status]");
    try {
      const said = await work();
      if (said !== undefined) Object.assign(status, { textContent: said, className: "" });
    } catch (error) {
      Object.assign(status, { textContent: error.message, className: "error" });
    }
  };
}

const entry = (title, score, detail) =>
  element("li", "", element("span", score), element("b", title), element("small", detail));

byId("item").onsubmit = reporting("item", async () => {
  const [{ users }] = await post("audience", { items: [{ id: "new", text: byId("text").value }], k: 8 });
  const likes = users.length ? await post("users/likes", { ids: users.map((user) => user.id), k: 3 }) : [];
  const liked = (place) => likes[place].items.map((item) => item.text.slice(0, 90)).join(" · ");
  const chance = (user) => `${(100 * user.score).toPrecision(2)}%`;
  byId("audience").replaceChildren(...users.map((user, place) => entry(user.id, chance(user), liked(place))));
  return "Its likeliest users, with their chance and some of what they liked:";
});

byId("add").onclick = reporting("item", async () => {
  const id = byId("id").value;
  if (!id) throw new Error("Give the item an id.");
  await post("items", { items: [{ id, text: byId("text").value }] });
  return `Added ${id}. It can be recommended now.`;
});

const recommend = reporting("user", async () => {
  const user = { profile: byId("profile").value, history: [...picked.keys()] };
  const [{ items, evidence }] = await post("recommend", { users: [user], k: 8 });
  const found = await post("items/search", { ids: items.map((item) => item.id) });
  const texts = new Map(found.map((item) => [item.id, item.text.slice(0, 200)]));
  byId("recommended").replaceChildren(...items.map((it) => entry(texts.get(it.id) ?? "", it.score.toFixed(2), it.id)));
  return `From ${evidence.join(" and ")}:`;
});
byId("user").onsubmit = recommend;

function chip(label, onclick) {
  return Object.assign(element("button", label), { type: "button", onclick });
}

function pick(change) {
  change();
  byId("search").value = "";
  byId("matches").replaceChildren();
  const chips = [...picked].map(([id, text]) => chip(`✕ ${text}`, () => pick(() => picked.delete(id))));
  byId("picked").replaceChildren(...chips);
  recommend();
}

byId("search").oninput = reporting("user", async () => {
  const text = byId("search").value;
  const found = text.trim() ? await post("items/search", { text, k: 6 }) : [];
  if (text !== byId("search").value) return;
  byId("matches").replaceChildren(...found.map((it) => chip(it.text, () => pick(() => picked.set(it.id, it.text)))));
});
