import httpx
from ray import serve


class Client(httpx.Client):
    def __init__(self, url, key=None):
        super().__init__(base_url=url, timeout=120, trust_env=False, headers={"x-api-key": key} if key else {})

    def ask(self, route, **body):
        reply = self.post(f"/v1/{route}", json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def listed(self, user=None, **body):
        """One user's list, as scores by item."""
        user = {"id": user} if isinstance(user, str) else user or {}
        return {it["id"]: it["score"] for it in self.ask("recommend", users=[user], **body)["results"][0]["items"]}

    def audience(self, text, k=20):
        users = self.ask("audience", items=[{"id": "new", "text": text}], k=k)["results"][0]["users"]
        return {user["id"]: user["score"] for user in users}

    def post_item(self, item, **fields):
        return self.ask("items", items=[{"id": item, **fields}])

    def act(self, user, item, *types, **fields):
        self.ask("events", events=[{"user_id": user, "item_id": item, "type": it, **fields} for it in types])

    def texts(self, *ids):
        return {it["id"]: it["text"] for it in self.ask("items/search", ids=ids, k=1000)["results"]}

    def likes(self, user):
        return {it["id"]: it["text"] for it in self.ask("users/likes", ids=[user], k=1000)["results"][0]["items"]}

    def refusal(self, route, **body):
        reply = self.post(f"/v1/{route}", json=body)
        return reply.status_code, reply.json().get("detail")

    def changes(self, cursor=""):
        """Every page after the cursor, as embeddings by item, and the last page."""
        found = {}
        while True:
            page = self.get("/v1/items/changes", params={"cursor": cursor, "limit": 3}).json()
            found, cursor = found | {it["id"]: it["embedding"] for it in page["results"]}, page["cursor"]
            if not page["more"]:
                return found, page


def replicas_of(deployment):
    details = serve.context._get_global_client().get_serve_details()
    replicas = details["applications"]["raysys"]["deployments"][deployment]["replicas"]
    return [replica["pid"] for replica in replicas if replica["state"] == "RUNNING"]
