"""A shop with a guarded tool, and hooks that return something other than `True` or raise."""

from support.calls import Shop, make_tool_use

from toolkit import Dispatcher, Tool


class GuardedShop(Shop):
    def create_dispatcher(self, approval=None, **options):
        return Dispatcher(
            [Tool(self.refund, approval=approval), Tool(self.lookup, read_only=True)], **options
        )


def make_refund_block(amount=5, id=None):
    return make_tool_use("refund", {"amount": amount}, id=id)


def raise_error(*_):
    raise RuntimeError("hunter2")


def raise_system_exit(*_):
    raise SystemExit


async def return_true_async(call):
    return True


async def return_false_async(call):
    return False


DENYING_HOOKS = [
    lambda call: None,
    lambda call: 1,
    lambda call: "yes",
    raise_error,
    raise_system_exit,
    return_false_async,
]
