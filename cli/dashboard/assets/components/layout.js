// Layered graph layout: one column for each depth, left to right.

export const NODE_SIZE = { width: 184, height: 78 };
const GAP = { x: 44, y: 14 };

/**
 * A step's node, or a zero-height dummy node through which its edges cross a column without overlapping a node.
 * @typedef {{ predecessors: Slot[], height: number, x: number, centerY: number }} Slot
 */

/** @param {Step[]} steps @param {number[]} depths */
export function computeLayout(steps, depths) {
  /** @type {Slot[][]} */
  const columns = Array.from({ length: Math.max(...depths) + 1 }, () => []);
  /** @param {number} depth @param {number} height @param {Slot[]} predecessors */
  const addSlot = (depth, height, predecessors) => {
    const slot = { predecessors, height, x: depth * (NODE_SIZE.width + GAP.x), centerY: 0 };
    columns[depth].push(slot);
    return slot;
  };
  // Each step has its own node, followed by a dummy node in each column that its edges cross.
  const slotsByStep = depths.map((depth) => [addSlot(depth, NODE_SIZE.height, [])]);
  const indexes = new Map(steps.map((step, index) => [step.name, index]));
  const edges = steps.flatMap((step, to) =>
    step.needs.flatMap((name) => {
      const from = indexes.get(name);
      if (from === undefined) return [];
      const [sourceSlots, length] = [slotsByStep[from], depths[to] - depths[from]];
      while (sourceSlots.length < length)
        sourceSlots.push(addSlot(depths[from] + sourceSlots.length, 0, sourceSlots.slice(-1)));
      slotsByStep[to][0].predecessors.push(sourceSlots[length - 1]);
      return { from, to, slots: [...sourceSlots.slice(0, length), slotsByStep[to][0]] };
    }),
  );

  const height = Math.max(...columns.map(getColumnHeight));
  for (const column of columns) positionColumn(column, height);
  return {
    width: columns.length * (NODE_SIZE.width + GAP.x) - GAP.x,
    height,
    boxes: slotsByStep.map(([{ x, centerY }]) => ({ x, y: centerY - NODE_SIZE.height / 2 })),
    edges: edges.map(({ from, to, slots }) => ({ from, to, path: buildSvgPath(slots) })),
  };
}

/** @param {Slot[]} column */
function getColumnHeight(column) {
  return column.reduce((sum, slot) => sum + slot.height + GAP.y, GAP.y);
}

/** Sorts `column` by the mean position of each slot's predecessors, which avoids most edge crossings. @param {Slot[]} column @param {number} height */
function positionColumn(column, height) {
  const getBarycenter = (/** @type {Slot} */ { predecessors }) =>
    predecessors.reduce((sum, slot) => sum + slot.centerY / predecessors.length, 0);
  let y = (height - getColumnHeight(column)) / 2 + GAP.y;
  for (const slot of column.sort((a, b) => getBarycenter(a) - getBarycenter(b))) {
    slot.centerY = y + slot.height / 2;
    y += slot.height + GAP.y;
  }
}

/** @param {Slot[]} slots */
function buildSvgPath(slots) {
  const segments = slots.slice(1).map(({ x, centerY }, index) => {
    const controlX = x - GAP.x / 2;
    return `H${x - GAP.x} C${controlX} ${slots[index].centerY} ${controlX} ${centerY} ${x} ${centerY}`;
  });
  return `M${slots[0].x + NODE_SIZE.width} ${slots[0].centerY} ${segments.join(" ")}`;
}
