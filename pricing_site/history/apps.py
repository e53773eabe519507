from django.apps import AppConfig
from django.utils.module_loading import import_string
from simple_history.signals import pre_create_historical_record


class HistoryConfig(AppConfig):
    name = "pricing_site.history"

    def ready(self) -> None:
        pre_create_historical_record.connect(import_string(f"{self.name}.recording.stamp_record"))
