"""What is asked of a released model and database, when they are recorded and in every later release."""

ENCODER = "<the folder of the encoder>"
USERS = ["camping-fan-0", "pets-fan-6", "music-fan-2", "newcomer", "stranger"]
TEXTS = ["Compact tent", "Vintage guitar"]


def answers_of(model, client):
    """Each answer is a mapping of ids to numbers or texts."""
    answers = {"embedding": dict(enumerate(model.embed(TEXTS)["embedding"][0].tolist()))}
    for text in TEXTS:
        found = model.audience([text], k=100)
        answers[f"batch audience of {text}"] = dict(zip(found["user_id"], found["score"], strict=True))
        answers[f"audience of {text}"] = client.audience(text, k=100)
        answers[f"list for the profile {text}"] = client.listed({"profile": text}, k=100)
    for user in USERS:
        found = model.recommend([user], k=100)
        answers[f"batch list of {user}"] = dict(zip(found["item_id"], found["score"], strict=True))
        answers[f"list of {user}"] = client.listed(user, k=100)
        (liked,) = client.ask("users/likes", ids=[user], k=100)["results"]
        answers[f"likes of {user}"] = {item["id"]: item["text"] for item in liked["items"]}
    for where in ("price<10", "price>100", "region=EU", "genres=tent"):
        answers[f"list where {where}"] = client.listed(k=100, where=where)
    answers["search"] = {item["id"]: item["text"] for item in client.ask("items/search", k=100)["results"]}
    (answers["online metrics"],) = client.get("/v1/online-metrics").json()["results"]
    return {question: {str(key): value for key, value in answer.items()} for question, answer in answers.items()}
