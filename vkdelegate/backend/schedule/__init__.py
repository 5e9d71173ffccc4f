"""What each target makes of the kernels: templates, fusion, splitting, paging and scratch."""

from vkdelegate.moved import forward_names

forward_names(__name__)
