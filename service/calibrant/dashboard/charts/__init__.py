"""Reports as Plotly figures."""
