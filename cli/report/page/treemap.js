/** Tiles `box` with `items`, largest first, in rows that keep the tiles near square. */
function squarify(items, box) {
  let { x, y, width, height } = box;
  const scale = (width * height) / items.reduce((sum, item) => sum + item.value, 0);
  const tiles = [];
  for (let start = 0, end = 0; start < items.length; start = end) {
    const upright = width > height;
    const side = upright ? height : width;
    let area = 0;
    for (let worst = Infinity; end < items.length; ++end) {
      const last = items[end].value * scale;
      const square = ((area + last) / side) ** 2;
      const ratio = Math.max((items[start].value * scale) / square, square / last);
      if (ratio > worst) break;
      worst = ratio;
      area += last;
    }
    const depth = area / side;
    let offset = 0;
    for (const item of items.slice(start, end)) {
      const length = (item.value * scale) / depth;
      const tile = upright
        ? { x, y: y + offset, width: depth, height: length }
        : { x: x + offset, y, width: length, height: depth };
      tiles.push([item, tile]);
      offset += length;
    }
    if (upright) [x, width] = [x + depth, width - depth];
    else [y, height] = [y + depth, height - depth];
  }
  return tiles;
}

function setUpTreemap(modules) {
  const HUES = [215, 150, 35, 280, 5, 185, 75, 325];
  const TITLE_HEIGHT = 17;
  const MARGIN = 3;
  const metrics = { macs: "MACs", parameters: "Parameters" };
  const view = byId("treemap");
  let metric = modules[0].macs > 0 ? "macs" : "parameters";
  let root = 0;

  /** The children, and what the module costs by itself. */
  function partsOf(module) {
    const parts = module.children.map((child) => ({ module: child, value: child[metric] }));
    const own = parts.reduce((rest, part) => rest - part.value, module[metric]);
    parts.push({ module, value: own, own: true });
    return parts.filter((part) => part.value > 0).sort((a, b) => b.value - a.value);
  }

  function drawTile({ module, value, own }, box, hue, depth) {
    const { x, y, width, height } = box;
    const splits = !own && module.children.some((child) => child[metric] > 0);
    const nested = splits && width > 44 && height > 2.4 * TITLE_HEIGHT;
    const name = own && module.children.length > 0 ? `${module.name} itself` : module.name;
    const tile = element("div", { className: splits ? "tile opens" : "tile" });
    tile.title =
      `${module.path || module.name} (${module.class})${own ? ", without its submodules" : ""}\n` +
      `${metrics[metric]}: ${grouped(value)}, ${percent(value / modules[0][metric])}`;
    tile.style.cssText =
      `left: ${x}px; top: ${y}px; width: ${width}px; height: ${height}px;` +
      `background: hsl(${hue} 55% ${Math.min(74 + 6 * depth, 94)}%)`;
    if (width > 26 && height > TITLE_HEIGHT) {
      const separator = nested || height < 2 * TITLE_HEIGHT ? ": " : "\n ";
      tile.append(name, separator, abbreviated(value));
    }
    tile.onclick = () => show(splits || own ? module.index : module.parent);
    view.append(tile);
    if (nested) {
      const inner = {
        x: x + MARGIN,
        y: y + TITLE_HEIGHT,
        width: width - 2 * MARGIN,
        height: height - TITLE_HEIGHT - MARGIN,
      };
      drawParts(module, inner, hue, depth + 1);
    }
  }

  /** Parts take hues of their own at the top, and inside a module that fills most of the view. */
  function drawParts(module, box, hue, depth) {
    const varied = module[metric] > 0.6 * modules[root][metric];
    squarify(partsOf(module), box).forEach(([part, tile], rank) => {
      if (tile.width >= 1 && tile.height >= 1) {
        drawTile(part, tile, varied ? HUES[rank % HUES.length] : hue, varied ? 0 : depth);
      }
    });
  }

  function show(index) {
    root = index;
    view.replaceChildren();
    showTrail(byId("treemap-trail"), modules, root, show);
    for (const button of byId("metrics").children) {
      button.setAttribute("aria-pressed", button.value === metric);
    }
    if (modules[root][metric] === 0) {
      view.append(element("p", { className: "note" }, `${metrics[metric]}: none.`));
      return;
    }
    const box = { x: 0, y: 0, width: view.clientWidth, height: view.clientHeight };
    drawParts(modules[root], box, null, 0);
  }

  for (const [value, label] of Object.entries(metrics)) {
    const onclick = () => {
      metric = value;
      show(root);
    };
    byId("metrics").append(element("button", { value, onclick }, label));
  }
  show(0);
  new ResizeObserver(() => show(root)).observe(view);
}
