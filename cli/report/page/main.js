/** Gives each module its `index`, `children`, `depth` and short `name`. */
function linkModules(modules) {
  modules.forEach((module, index) => {
    const parent = modules[module.parent];
    const name = parent ? module.path.slice(parent.path ? parent.path.length + 1 : 0) : module.class;
    Object.assign(module, { index, name, children: [], depth: parent ? parent.depth + 1 : 0 });
    parent?.children.push(module);
  });
}

function showSummary({ model, inputs, total, hooks, uncounted }) {
  document.title = `${model} · netfold report`;
  byId("model").append(model);
  const described = inputs.map(({ name, dtype, shape }) => `${name} ${dtype}[${shape.join("×")}]`);
  byId("inputs").append(`One forward in eval mode on ${described.join(", ") || "no tensors"}`);

  const figures = [
    ["MACs", total.macs],
    ["Pointwise FLOPs", total.pointwise_flops],
    ["Parameters", total.parameters],
    ["Stored size", total.stored_bytes, "B"],
  ];
  if (hooks > 0) {
    figures.push(["Effective MACs", total.effective_macs]);
    figures.push(["Bit operations", total.bit_operations], ["Hooks", hooks]);
  }
  for (const [label, value, unit] of figures) {
    const figure = element("dd", { title: grouped(value) }, abbreviated(value, unit));
    byId("totals").append(element("div", {}, element("dt", {}, label), figure));
  }

  const [summary, list] = byId("uncounted").children;
  byId("uncounted").hidden = uncounted.length === 0;
  summary.append(`${uncounted.length} operator(s) have no cost formula and are in no figure.`);
  for (const address of uncounted) list.append(element("li", {}, address));
}

const report = JSON.parse(byId("data").textContent);
linkModules(report.modules);
showSummary(report);
setUpTreemap(report.modules);
setUpGraph(report);
setUpModules(report.modules, report.hooks > 0);
if (report.layers.length > 0) setUpLayers(report.layers, report.examples);
