function setUpGraph({ drawings, max_boxes, max_drawings }) {
  const view = byId("graph");

  function annotate(group, box) {
    group.querySelector("title").textContent = box.tip;
    if (box.opens === undefined) return;
    group.classList.add("opens");
    group.setAttribute("role", "button");
    group.tabIndex = 0;
    group.onclick = () => show(box.opens);
    group.onkeydown = (event) => {
      if (event.key === "Enter") show(box.opens);
    };
  }

  function show(index) {
    const { svg, boxes } = drawings[index];
    const picture = new DOMParser().parseFromString(svg, "text/html").querySelector("svg");
    // Graphviz measures in points; at one pixel each the text matches the page's.
    for (const side of ["width", "height"]) {
      picture.setAttribute(side, parseFloat(picture.getAttribute(side)));
    }
    for (const group of picture.querySelectorAll("g")) {
      if (Object.hasOwn(boxes, group.id)) annotate(group, boxes[group.id]);
      else group.querySelector(":scope > title")?.remove();
    }
    for (const line of picture.querySelectorAll(".hooked > text")) {
      line.classList.toggle("mark", line.textContent.startsWith("◆"));
    }
    view.replaceChildren(picture);
    const start = picture.querySelector(".end, .node")?.getBoundingClientRect();
    const centre = start ? start.x + start.width / 2 - picture.getBoundingClientRect().x : 0;
    view.scrollTo(centre - view.clientWidth / 2, 0);
    showTrail(byId("graph-trail"), drawings, index, show);
  }

  byId("fit").onclick = () => {
    byId("fit").setAttribute("aria-pressed", view.classList.toggle("fit"));
  };
  byId("graph-limits").append(
    `Modules collapse to keep a drawing within ${max_boxes} boxes.`,
    drawings.length < max_drawings ? "" : ` Only the outermost ${max_drawings - 1} can be opened.`,
  );
  show(0);
}
