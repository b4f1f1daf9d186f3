"use strict";

for (const form of document.querySelectorAll("form.filters")) {
  // Blank fields stay out of the address, which people paste to each other.
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
  });
}
