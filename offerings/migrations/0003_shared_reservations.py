from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("offerings", "0002_price_lifetimes"),
    ]

    operations = [
        migrations.AlterField(
            model_name="historicalreservation",
            name="kind",
            field=models.CharField(
                choices=[
                    ("default", "Capacity reservation"),
                    ("capacity-block", "Capacity block"),
                    ("shared", "Shared with us"),
                ],
                default="default",
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="reservation",
            name="kind",
            field=models.CharField(
                choices=[
                    ("default", "Capacity reservation"),
                    ("capacity-block", "Capacity block"),
                    ("shared", "Shared with us"),
                ],
                default="default",
                max_length=20,
            ),
        ),
    ]
