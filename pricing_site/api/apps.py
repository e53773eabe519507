from django.apps import AppConfig


class ApiConfig(AppConfig):
    name = "pricing_site.api"
    verbose_name = "API"
