/** Clients cancel some requests of any server. From this share on, they have probably given up waiting. */
const MIN_CANCELLED_SHARE = 0.1;
const MAX_OPEN_WARNINGS = 3;

const quoted = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element('code', part) : part));

/** What went wrong with the server, and what the recording lacks. Both come before any figure. */
function alerts(findings, { counts, requests }, report) {
  const { all, failed, cancelled, unfinished } = counts;
  const ended = countOf(all - unfinished, 'request');
  const see = (isIt) => {
    const place = findings.findIndex(isIt) + 1;
    return place > 0 && link(`See finding ${place}.`, `finding-${place}`);
  };
  const hang = see(({ cause }) => cause === 'hang');
  const stuck = requests.find(({ outcome }) => outcome === 'unfinished');
  const faults = [
    hang && ['The server hung. ', hang],
    hang && stuck && [`${countOf(unfinished, 'request')} had not ended when the recording did. `, link('Show the first.', `request-${stuck.serial}`)],
    failed > 0 && [`${number(failed)} of ${ended} failed. `, see(({ cause, request }) => cause === 'failures' && request != null)],
    cancelled > 0 && cancelled >= MIN_CANCELLED_SHARE * (all - unfinished) && `${number(cancelled)} of ${ended} ${cancelled === 1 ? 'was' : 'were'} cancelled.`,
  ];
  const items = (lines) => lines.filter(Boolean).map((line) => element('li', line));
  const [warnings, further] = [report.warnings.slice(0, MAX_OPEN_WARNINGS), report.warnings.slice(MAX_OPEN_WARNINGS)];
  const gaps = [
    ...report.lost.map(({ events, details, cause }) => `${countOf(events, 'event')} and ${countOf(details, 'detail')} were lost: ${cause}.`),
    report.serving_withheld,
    ...warnings,
    further.length > 0 && element('details', element('summary', countOf(further.length, 'more warning')), element('ul', items(further)), cutNote(report, 'warnings', 'warnings')),
  ];
  const alert = (kind, title, lines) => lines.length > 0 && element(`.card.alert.${kind}`, title && element('h3', title), element('ul', lines));
  return [alert('faults', '', items(faults)), alert('gaps', 'The recording may not show everything', items(gaps))].filter(Boolean);
}

function chooseFinding(place) {
  document.querySelectorAll('.mark').forEach((mark) => mark.classList.toggle('chosen', mark.matches(`.of-finding-${place}`)));
}

/** `chartsId` is the section with the first chart over the run, if there is one. */
function findingCard({ text, evidence, command, range_s, request }, place, chartsId) {
  const links = [
    request != null && link('Show the request', `request-${request}`),
    range_s && chartsId && link(`Show on the charts, at ${range_s[0].toFixed(2)} s`, chartsId, { onclick: () => chooseFinding(place) }),
  ];
  return Object.assign(element('.card.finding', element('h3', element('span.badge', place), quoted(text)),
    evidence.length > 0 && element('ul', evidence.map((line) => element('li', quoted(line)))),
    element('nav', links), element('code.command', command)), { id: `finding-${place}` });
}

/** Green is only for a run with nothing to say against it. */
const noFinding = (hasAlerts) => (hasAlerts ? faint('What was recorded shows no slow step and no long wait.')
  : element('.card.finding.healthy', element('h3', 'Nothing stands out.')));
