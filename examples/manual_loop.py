"""The quickstart's shop, with a hand-written loop in place of `Conversation`. Takes --live."""

from anthropic.types import MessageParam
from quickstart import MODEL, QUESTION, check_stock, make_client, reserve_units, show

from toolkit import Dispatcher

client = make_client()
dispatcher = Dispatcher([check_stock, reserve_units], on_result=show)
tools = dispatcher.definitions(MODEL)
messages: list[MessageParam] = [{"role": "user", "content": QUESTION}]

print(f"You: {QUESTION}")
for _ in range(10):
    response = client.messages.create(model=MODEL, max_tokens=16_000, tools=tools, messages=messages)
    results = dispatcher.dispatch(response)
    if results is None:
        break
    messages += [response.to_param(), results]

print("Claude:", "".join(block.text for block in response.content if block.type == "text"))
