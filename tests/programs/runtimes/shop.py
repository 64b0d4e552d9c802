"""shop.py: a Django application that serves itself requests, with a database, templates and middleware."""

import django
from django.conf import settings

settings.configure(
    ROOT_URLCONF=__name__, SECRET_KEY="none", ALLOWED_HOSTS=["*"], USE_TZ=True,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
    MIDDLEWARE=["django.middleware.security.SecurityMiddleware", "django.middleware.common.CommonMiddleware"])
django.setup()

from django.db import connection, models  # noqa: E402
from django.http import HttpResponse  # noqa: E402
from django.template import engines  # noqa: E402
from django.test import Client  # noqa: E402
from django.urls import path  # noqa: E402


class Item(models.Model):
    id = models.AutoField(primary_key=True)
    name = models.CharField(max_length=80)
    price = models.IntegerField()

    class Meta:
        app_label = "shop"


PAGE = engines["django"].from_string("{% for item in items %}<li>{{ item.name|title }}: {{ item.price|floatformat:2 }}</li>{% endfor %}")
urlpatterns = [path("", lambda request: HttpResponse(PAGE.render({"items": Item.objects.filter(price__gte=10)})))]

with connection.schema_editor() as editor:
    editor.create_model(Item)
Item.objects.bulk_create(Item(name=f"item number {number}", price=number) for number in range(60))
client = Client()
assert client.get("/").status_code == 200
print("ready", flush=True)
while True:
    client.get("/")
