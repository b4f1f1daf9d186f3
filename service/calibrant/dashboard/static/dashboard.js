"use strict";

const OPTIONS = {
  displayModeBar: false,
  responsive: true,
  showTips: false,
  locale: "en-GB", // day before month, as in the text around the charts
  locales: { "en-GB": { format: { dayMonth: "%-d %b", dayMonthYear: "%-d %b %Y" } } },
};

function withColours(json) {
  const style = getComputedStyle(document.documentElement);
  return JSON.parse(json.replace(/var\((--[a-z-]+)\)/g, (_, name) => style.getPropertyValue(name).trim()));
}

function sharedLayout() {
  const family = getComputedStyle(document.body).fontFamily;
  const layout = {
    font: { family, size: 12, color: "var(--muted)" },
    hovermode: "closest",
    hoverdistance: 60, // a fingertip
    hoverlabel: {
      align: "left",
      bgcolor: "var(--card)",
      bordercolor: "var(--rule)",
      font: { family, size: 12, color: "var(--ink)" },
    },
    margin: { l: 48, r: 12, t: 18, b: 36 },
    paper_bgcolor: "var(--card)",
    plot_bgcolor: "var(--card)",
    showlegend: false,
    dragmode: false,
  };
  return withColours(JSON.stringify(layout));
}

function drawCharts() {
  for (const plot of document.querySelectorAll(".plot")) {
    const { data, layout } = withColours(plot.dataset.figure);
    Plotly.react(plot, data, { ...sharedLayout(), ...layout }, OPTIONS);
  }
}

drawCharts();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);

for (const form of document.querySelectorAll("form.filters")) {
  // Blank fields stay out of the address, which people paste to each other.
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
  });
}
