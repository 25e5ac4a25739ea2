const colour = (name, alpha = '') => () => getComputedStyle(document.body).getPropertyValue(`--${name}`) + alpha;
const AXIS = { stroke: colour('faint'), grid: { stroke: colour('line'), width: 1 }, ticks: { show: false }, font: '11px system-ui, sans-serif' };
const axis = (format, more) => ({ ...AXIS, values: (_, ticks) => ticks.map((tick) => (tick == null ? '' : format(tick))), ...more });
const tick = (value) => (Math.abs(value) >= 1e6 ? value.toExponential(1) : String(+value.toPrecision(6)));
const msTick = (ms) => (ms >= 1000 ? `${tick(ms / 1000)} s` : ms >= 1 || ms === 0 ? `${tick(ms)} ms` : `${tick(ms * 1000)} µs`);
const FROM_ZERO = { range: (_, low, high) => [Math.min(0, low * 1.05), high > 0 ? high * 1.05 : 1] };

/** The pointer snaps to a spike that is so near, if that stands out by this share of the chart's height. */
const SNAP_PX = 12;
const SPIKE_SHARE = 0.15;
/** Counters share an axis if their peaks are within this factor. */
const MAX_SCALE_RATIO = 10;

const ruler = Object.assign(document.createElement('canvas').getContext('2d'), { font: AXIS.font });
/** It is as wide as its longest label. */
const leftAxis = (format) => axis(format, { size: (_, labels) => 12 + Math.ceil(Math.max(20, ...(labels ?? []).map((label) => ruler.measureText(label).width))) });

/** A chart that is drawn once it has a width, and follows that and the colour scheme. */
function chart(height, options, data) {
  const holder = element('.chart');
  // What is below must not move when the chart appears, or a link to it would miss.
  holder.style.minHeight = `${height + 32}px`;
  let plot;
  new ResizeObserver(() => requestAnimationFrame(() => {
    const size = { width: holder.clientWidth, height };
    if (!plot) plot = new uPlot({ ...size, padding: [8, 30, 0, 0], ...options }, data, holder);
    else if (plot.width !== size.width) plot.setSize(size);
  })).observe(holder);
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => plot?.redraw(false, true));
  return holder;
}

/** The last point at or before `x`, for a chart whose values hold until the next point. */
const heldAt = (plot, x) => Math.max(0, plot.data[0].findLastIndex((at) => at <= x));

/** The point near `x` that is furthest from those around it, if it is a spike. */
function spikeNear(plot, x) {
  const [times, ...curves] = plot.data;
  const [from, to] = [-SNAP_PX, SNAP_PX].map((px) => plot.posToVal(plot.valToPos(x, 'x') + px, 'x'));
  const [first, last] = [times.findIndex((at) => at >= from), heldAt(plot, to)];
  if (first < 0) return null;
  let [spike, most] = [null, SPIKE_SHARE * (plot.scales.y.max - plot.scales.y.min)];
  for (const values of curves.filter((_, index) => plot.series[index + 1].show)) {
    const around = values.slice(Math.max(0, first - 1), last + 2).filter((value) => value != null).sort((a, b) => a - b);
    const median = around[(around.length - 1) >> 1];
    for (let index = first; index <= last; index++) {
      const distance = Math.abs((values[index] ?? median) - median);
      if (distance > most) [spike, most] = [index, distance];
    }
  }
  return spike;
}

const MARK_PX = 19;

/** Hooks that keep a numbered mark on the time of each finding. */
function markFindings(findings) {
  const marks = findings.flatMap(({ range_s, text }, index) => {
    const mark = element(`.mark.of-finding-${index + 1}`, link(index + 1, `finding-${index + 1}`, { title: text }));
    return range_s ? [{ mark, range_s }] : [];
  });
  const place = (plot) => {
    const { min, max } = plot.scales.x;
    let free = -Infinity;
    for (const { mark, range_s } of marks.toSorted((a, b) => a.range_s[0] - b.range_s[0])) {
      const [from, to] = range_s.map((at) => (100 * (Math.min(max, Math.max(min, at)) - min)) / (max - min));
      mark.hidden = range_s[1] < min || range_s[0] > max;
      Object.assign(mark.style, { left: `${from}%`, width: `${to - from}%` });
      if (mark.hidden) continue;
      // A number moves aside for the one before it.
      const own = (from / 100) * plot.over.clientWidth;
      const at = Math.min(Math.max(own, free), plot.over.clientWidth);
      mark.firstChild.style.left = `${at - own}px`;
      free = at + MARK_PX;
    }
  };
  return { init: [(plot) => plot.over.append(...marks.map(({ mark }) => mark))], draw: [place] };
}

/** Charts over the run zoom together, and share their cursor. `pointAt` picks the point to read where there is no spike. */
function overTheRun({ range_s, findings }, { format, pointAt, series }, data) {
  const isWhole = (plot, low, high) => low === plot.data[0][0] && high === plot.data[0].at(-1);
  const holder = chart(200, {
    padding: [20, 30, 0, 0],
    hooks: markFindings(findings),
    cursor: { sync: { key: 'run' }, y: false, dataIdx: (plot, _, __, x) => spikeNear(plot, x) ?? pointAt(plot, x) },
    scales: { x: { time: false, range: (plot, low, high) => (isWhole(plot, low, high) ? range_s : [low, high]) }, y: FROM_ZERO },
    axes: [axis((at) => `${tick(at)} s`, { size: 28, space: 70 }), leftAxis(format)],
    series: [{ label: 'at', value: (_, at) => (at == null ? '–' : `${at.toFixed(3)} s`) }, ...series],
  }, data);
  holder.classList.add('over-the-run');
  return holder;
}

function stepChart({ seconds, max_ms, mean_ms, steps }, run) {
  if (seconds.length < 2) return element('p', `All began at about ${number(seconds[0])} s. The mean took ${duration(mean_ms[0])}, and the longest ${duration(max_ms[0])}.`);
  const longest = (_, ms, __, index) => (ms != null && steps[index] ? `${duration(ms)}, step ${steps[index]}` : duration(ms));
  const series = [
    { label: 'longest', stroke: colour('c1'), paths: () => null, points: { show: true, size: 4, fill: colour('c1') }, value: longest },
    { label: 'mean', stroke: colour('c0'), width: 1.25, points: { show: false }, value: (_, ms) => duration(ms) },
  ];
  return overTheRun(run, { format: msTick, pointAt: (plot, x) => plot.valToIdx(x), series }, [seconds, max_ms, mean_ms]);
}

/** Splits counters into sets that can share an axis. One that stays at zero fits any. */
function byScale(curves) {
  const peak = (curve) => Math.max(...curve.values.map(Math.abs));
  const sets = [];
  for (const curve of curves.toSorted((a, b) => peak(b) - peak(a))) {
    const set = sets.at(-1);
    if (set && (peak(curve) === 0 || peak(set[0]) <= MAX_SCALE_RATIO * peak(curve))) set.push(curve);
    else sets.push([curve]);
  }
  return sets;
}

/** A counter holds its value until the next sample. */
function counterChart(curves, run) {
  const times = [...new Set([...curves.flatMap((curve) => curve.seconds), run.range_s[1]])].sort((a, b) => a - b);
  // Samples of one microsecond each keep a point, so that a peak between them stays.
  const cursors = curves.map(() => 0);
  const data = [[], ...curves.map(() => [])];
  for (const time of times) {
    const isDue = (curve, index) => curve.seconds[cursors[index]] <= time;
    do {
      data[0].push(time);
      curves.forEach((curve, index) => data[index + 1].push(curve.values[(cursors[index] += isDue(curve, index)) - 1] ?? null));
    } while (curves.some(isDue));
  }
  const series = curves.map(({ name }, index) => ({
    label: name, stroke: colour(`c${index}`), fill: curves.length === 1 ? colour('c0', '22') : null, width: 1.25,
    paths: uPlot.paths.stepped({ align: 1 }), points: { show: false }, value: (_, value) => number(value),
  }));
  return overTheRun(run, { format: tick, pointAt: heldAt, series }, data);
}

/** Round numbers for a logarithmic axis, as many as fit. */
function logTicks(_, __, low, high) {
  const powers = Array.from({ length: 18 }, (_, index) => 10 ** (index - 6));
  const within = (factors) => powers.flatMap((power) => factors.map((factor) => factor * power)).filter((at) => at >= low && at <= high);
  const fitting = [[1, 1.5, 2, 3, 4, 6, 8], [1, 2, 5], [1, 3], [1]].map(within).find((ticks) => ticks.length <= 5);
  return fitting?.length > 1 ? fitting : [low, Math.sqrt(low * high), high].map((at) => +at.toPrecision(3));
}

function histogramChart({ edges_ms, counts }) {
  const range = (_, ms, __, index) => (ms == null ? '–' : `${duration(ms)} to ${duration(edges_ms[index + 1])}`);
  // Beside a tall bar, the few requests of the tail would be too low to see.
  const least = Math.max(...counts) / 50;
  return chart(150, {
    cursor: { drag: { x: false }, y: false, points: { show: false }, dataIdx: (plot, _, __, ms) => Math.min(heldAt(plot, ms), counts.length - 1) },
    scales: { x: { time: false, distr: 3, range: [edges_ms[0], edges_ms.at(-1)] }, y: FROM_ZERO },
    axes: [axis(msTick, { size: 28, splits: logTicks, filter: (_, ticks) => ticks }), leftAxis((count) => (Number.isInteger(count) ? tick(count) : ''))],
    series: [{ label: 'time', value: range }, {
      label: 'count', stroke: colour('c0'), fill: colour('c0', '88'), width: 1, points: { show: false },
      paths: uPlot.paths.stepped({ align: 1 }), value: (_, __, ___, index) => number(counts[index]),
    }],
  }, [edges_ms, [...counts.map((count) => count && Math.max(count, least)), 0]]);
}

function scalingChart(groups, field) {
  const line = (label, shade) => ({ label, stroke: colour(shade), width: 1.5, points: { show: true }, value: (_, ms) => duration(ms) });
  return chart(170, {
    cursor: { drag: { x: false }, y: false },
    scales: { x: { time: false }, y: FROM_ZERO },
    axes: [axis(tick, { size: 28 }), leftAxis(msTick)],
    series: [{ label: field, value: (_, __, ___, index) => groups[index]?.value ?? '–' }, line('P50', 'c0'), line('P90', 'c1')],
  }, ['mean_value', 'p50_ms', 'p90_ms'].map((key) => groups.map((group) => group[key])));
}
