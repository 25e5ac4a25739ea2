const PLAIN_STAGES = {
  queued: ['queued', 'rest'],
  before_output: ['to the first token', 'c2'],
  decoding: ['decoding', 'c0'],
  after_output: ['no more output', 'silent'],
  unknown: ['not recorded', 'unknown'],
};
/** For the states that only the program knows the meaning of. */
const OTHER_SHADES = ['c3', 'c5', 'c6', 'c7'];

/** The name and the colour of each stage. */
function stageStyles(stages) {
  let others = 0;
  return stages.map(({ kind, name }) => {
    if (kind === 'preempted') return [name.toLowerCase() === kind ? kind : `preempted (${name})`, 'bad'];
    return PLAIN_STAGES[kind] ?? [name, OTHER_SHADES[others++ % OTHER_SHADES.length]];
  });
}

function describeRequest({ id, outcome, length_ms, prompt_tokens, output_tokens, pieces }, styles) {
  const times = Map.groupBy(pieces, ([stage]) => stage).entries()
    .map(([stage, own]) => `${styles[stage][0]} ${duration(own.reduce((sum, [, us]) => sum + us, 0) / 1000)}`);
  return `${id}: ${outcome} after ${duration(length_ms)}, with ${number(prompt_tokens)} tokens in and ${number(output_tokens)} out.\n${[...times].join(', ')}`;
}

function waterfallChart({ requests, stages }, findings) {
  const styles = stageStyles(stages);
  const lanes = element('.lanes.waterfall');
  const order = element('select', element('option', 'in order of arrival'), element('option', 'longest first'));
  const startsOf = (isAligned) => (request) => (isAligned ? 0 : 1000 * request.start_s);
  const extent = (start) => [Math.min(...requests.map(start)), Math.max(...requests.map((it) => start(it) + it.length_ms))];
  const draw = () => {
    const isAligned = order.selectedIndex === 1;
    const start = startsOf(isAligned);
    const [first, last] = extent(start);
    const share = (ms) => ms / (last - first || 1);
    const requestLane = (request) => {
      const { serial, id, outcome, length_ms, pieces } = request;
      const segments = pieces.map(([stage, us]) => segment(share(us / 1000), styles[stage][1]));
      segments[0]?.style.setProperty('margin-left', `${100 * share(start(request) - first)}%`);
      const badges = findings.map((finding, index) => finding.request === serial && link(index + 1, `finding-${index + 1}`, { className: 'badge' }));
      const figure = [outcome !== 'completed' && element(`b.${outcome}`, `${outcome} `), duration(length_ms)];
      return Object.assign(lane([...badges, id], segments, figure), { id: `request-${serial}`, title: describeRequest(request, styles) });
    };
    const scale = lane('request', [0, 0.5, 1].map((part) => element('span', duration(first + part * (last - first)))), 'end to end');
    scale.classList.add('scale');
    lanes.replaceChildren(scale, ...(isAligned ? requests.toSorted((a, b) => b.length_ms - a.length_ms) : requests).map(requestLane));
  };
  // On the scale of a long run, every request would be a dot.
  const [first, last] = extent(startsOf(false));
  order.selectedIndex = extent(startsOf(true))[1] < 0.02 * (last - first) ? 1 : 0;
  Object.assign(order, { onchange: draw, ariaLabel: 'Order of the requests' });
  draw();
  const drawn = new Set(requests.flatMap(({ pieces }) => pieces.map(([stage]) => styles[stage])));
  return element('.card', legend([...drawn], order), withReadout(lanes, 'Click a request for the time that it spent in each state.'));
}
