"""The only module that imports toolkit. The request body lists Claude's calls."""

from django.db import transaction
from django.urls import path
from rest_framework import generics, permissions
from rest_framework.response import Response
from rest_framework.views import APIView

from toolkit import Dispatcher, Registry

from . import services
from .models import Line, Product, Purchase, User


class Purchases(generics.ListAPIView):
    serializer_class = services.PurchaseSerializer
    pagination_class = services.TwoItemPagination
    permission_classes = [permissions.IsAuthenticated]

    def get_queryset(self):
        return self.request.user.purchases.all()


def get_link(purchase, request):
    return request.build_absolute_uri(f"/purchases/{purchase.number}")


registry = Registry(
    [services.show_purchase, services.list_purchases, services.add_line, services.rename],
    inject=["user"],
    loaders={Purchase: services.get_purchase},
)
registry.add(services.show_purchase, name="get_link", result=get_link)
tools = Dispatcher(
    registry,
    wrap=[transaction.atomic],
    encoders={
        Purchase: ["number", "status", "lines", "total"],
        Line: ["product", "quantity"],
        Product: ["name"],
        User: ["email"],
    },
)


class Assistant(APIView):
    permission_classes = [permissions.IsAuthenticated]

    def post(self, request):
        return Response(tools.dispatch(request.data, context={"user": request.user, "request": request}))


urlpatterns = [path("assistant", Assistant.as_view()), path("purchases", Purchases.as_view())]
