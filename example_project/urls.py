from django.contrib import admin
from django.urls import path

from example_project.research import views

urlpatterns = [
    path("", views.ask, name="ask"),
    path("runs/<int:run_id>/", views.run, name="run"),
    path("admin/", admin.site.urls),
]
