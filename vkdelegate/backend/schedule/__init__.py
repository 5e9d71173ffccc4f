"""What each target makes of the kernels: templates, fusion, splitting, paging and scratch."""
