"""The quickstart's tools, with a streamed reply. Accepts --live."""

from quickstart import MODEL, QUESTION, check_stock, make_client, reserve_units

from toolkit import CallFinished, CallStarted, Conversation, Reply, TextDelta

chat = Conversation(make_client(), [check_stock, reserve_units], model=MODEL)

for event in chat.stream(QUESTION):
    match event:
        case TextDelta(text):
            print(text, end="", flush=True)
        case CallStarted(call):
            print(f"-> {call.name} {dict(call.arguments)}")
        case CallFinished(call, outcome):
            print(f"<- {outcome.content}")
        case Reply(status):
            print(f"\n[{status}, {event.usage.output_tokens} output tokens]")
