/**
 * Fills a sortable table, and returns a function that shows another list of rows in it.
 * A column has a `title` and a `value(row)` to sort by. It may be `text`, and may have a
 * `format(value)`, a `tip(row)`, an `indent(row)` and a `meter(value)` between 0 and 1.
 */
function setUpTable(table, columns, rows) {
  const collator = new Intl.Collator("en", { numeric: true });
  const headings = table.createTHead().insertRow();
  const body = table.createTBody();
  let sorted = null;
  let direction = 0;

  function compare(first, second) {
    const [a, b] = [sorted.value(first), sorted.value(second)];
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (sorted.text ? collator.compare(a, b) : (a > b) - (a < b));
  }

  function cell(column, row) {
    const value = column.value(row);
    const format = column.format ?? (column.text ? String : grouped);
    const made = element("td", { className: column.text ? "text" : "" });
    made.append(value === null ? "–" : format(value));
    if (column.tip) made.title = column.tip(row);
    if (column.indent && !sorted) made.style.paddingLeft = `${10 + 14 * column.indent(row)}px`;
    if (column.meter && value !== null) {
      made.classList.add("meter");
      made.style.setProperty("--fill", percent(Math.max(0, Math.min(column.meter(value), 1))));
    }
    return made;
  }

  function show(shown) {
    rows = shown;
    body.replaceChildren();
    for (const row of sorted ? [...rows].sort(compare) : rows) {
      body.append(element("tr", {}, ...columns.map((column) => cell(column, row))));
    }
  }

  for (const column of columns) {
    const heading = element("th", { className: column.text ? "text" : "", scope: "col" });
    // One way, the other way, and back to the model's own order.
    heading.onclick = () => {
      const first = column.text ? 1 : -1;
      if (sorted !== column) [sorted, direction] = [column, first];
      else if (direction === first) direction = -first;
      else sorted = null;
      for (const other of headings.children) other.removeAttribute("aria-sort");
      if (sorted) heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      show(rows);
    };
    heading.append(element("button", {}, column.title));
    headings.append(heading);
  }
  show(rows);
  return show;
}

const numberColumn = (title, key, rest = {}) => ({ title, value: (row) => row[key], ...rest });

function setUpModules(modules, compressed) {
  const share = (row) => row.macs / (modules[0].macs || 1);
  const columns = [
    { title: "Module", text: true, value: (row) => row.path || "(all)", indent: (row) => row.depth },
    { title: "Class", text: true, value: (row) => row.class },
    numberColumn("MACs", "macs"),
    { title: "Share", value: share, format: percent, meter: (value) => value },
    numberColumn("Pointwise FLOPs", "pointwise_flops"),
    numberColumn("Parameters", "parameters"),
  ];
  if (compressed) {
    columns.push(numberColumn("Effective MACs", "effective_macs"));
    columns.push(numberColumn("Stored bytes", "stored_bytes"));
  }
  const show = setUpTable(byId("modules"), columns, modules);
  byId("filter").oninput = (event) => {
    const wanted = event.target.value.toLowerCase();
    show(modules.filter((row) => `${row.path} ${row.class}`.toLowerCase().includes(wanted)));
  };
}

function setUpLayers(layers, examples) {
  const FULL_METER_DB = 60;
  const bits = (title, key) => ({
    title,
    value: (row) => row[key] ?? Infinity,
    format: (value) => (value === Infinity ? "float" : value),
  });
  const columns = [
    { title: "Module", text: true, value: (row) => row.path || "(root)" },
    { title: "Operator", text: true, value: (row) => row.op, tip: (row) => row.address },
    numberColumn("MACs", "macs"),
    bits("Weight bits", "weight_bits"),
    bits("Input bits", "input_bits"),
    numberColumn("Sparsity", "sparsity", { format: percent, meter: (value) => value }),
    {
      title: "Signal to noise",
      value: (row) => (row.snr_db === null ? null : Number(row.snr_db)),
      format: (value) => (value === Infinity ? "exact" : `${value.toFixed(1)} dB`),
      meter: (value) => value / FULL_METER_DB,
    },
  ];
  byId("layers-section").hidden = false;
  byId("layers-note").append(
    `Each output against the model without hooks, on ${examples} recorded example(s), so the ` +
      "error of earlier layers is included. Higher is better: 20 dB is an error of 10%.",
  );
  setUpTable(byId("layers"), columns, layers);
}
