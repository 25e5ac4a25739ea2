// The part of viewer-check that uses a page of `tickline report --html` as a reader would, and says what it saw.
// All functions but `settle`, `photograph` and `useReport` run in the browser.
'use strict';

const path = require('node:path');

const DESKTOP = { width: 1280, height: 900 };
const PHONE = { width: 360, height: 740 };

function addHelpers() {
  window.all = (selector, within = document) => [...within.querySelectorAll(selector)];
  window.sectionOf = (inside) => inside.closest('section').firstChild.textContent;
  // A canvas keeps no text, so labels are caught as they are drawn.
  window.cutLabels = new Set();
  const { fillText } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
    const { actualBoundingBoxLeft: left, actualBoundingBoxRight: right } = this.measureText(text);
    if (x - left < 0 || x + right > this.canvas.width) cutLabels.add(text);
    fillText.call(this, text, x, y);
  };
}

/** Each table is read after a click on its third heading. */
function readContent() {
  const hasInk = (canvas) => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data
    .some((red, at, pixels) => at % 4 === 0 && Math.abs(red - pixels[at + 2]) > 100);
  const [tables, headings] = [{}, {}];
  for (const table of all('table.data')) {
    all('th', table)[2]?.click();
    headings[sectionOf(table)] = all('th', table).map((cell) => cell.textContent);
    tables[sectionOf(table)] = all('tbody tr', table).map((row) => all('td', row).map((cell) => cell.textContent));
  }
  return {
    sections: all('h2').map((heading) => heading.textContent),
    texts: Object.fromEntries(all('section').map((section) => [sectionOf(section), section.innerText])),
    alerts: all('header li').map((line) => line.textContent),
    blank_charts: all('canvas').filter((canvas) => !hasInk(canvas)).length,
    tags: [...new Set(all('body *').map((element) => element.localName))].sort(),
    text: document.body.innerText,
    tables,
    headings,
  };
}

/** By request, each piece of its bar: what the legend calls its colour, and its percentage of the bar. */
function readWaterfall() {
  const legend = all('.card:has(.waterfall) .legend span');
  const nameOf = (piece) => legend.find((key) => key.firstChild.style.background === piece.style.background).textContent;
  const width = (piece) => piece.getBoundingClientRect().width;
  return Object.fromEntries(all('.waterfall .lane[id]').map((lane) => {
    const pieces = all('.track > *', lane);
    const whole = pieces.reduce((sum, piece) => sum + width(piece), 0);
    return [lane.firstChild.lastChild.textContent, pieces.map((piece) => [nameOf(piece), Math.round((100 * width(piece)) / whole)])];
  }));
}

/** Moves the pointer across each chart, and reads its legend at 160 evenly spaced places. */
function readCharts() {
  return all('.chart').map((chart) => {
    const over = chart.querySelector('.u-over');
    const { left, top, width } = over.getBoundingClientRect();
    // A MouseEvent would round the place to a pixel.
    const send = (type, share) => over.dispatchEvent(Object.assign(new Event(type), { clientX: left + share * width, clientY: top + 20 }));
    send('mouseenter', 0);
    const readings = Array.from({ length: 160 }, (_, place) => {
      send('mousemove', (place + 0.5) / 160);
      return all('.u-value', chart).slice(1).map((value) => value.textContent).join('; ');
    });
    send('mouseleave', 1);
    const series = all('.u-label', chart).slice(1).map((label) => label.textContent);
    return { title: chart.closest('.card').firstChild.textContent, series, readings };
  });
}

/** Follows the links of each finding. It gives the request that came into view, and where on a chart in view the mark is. */
function followFindings() {
  const isInView = (target) => {
    const { left, top, height } = target.getBoundingClientRect();
    return target.contains(document.elementFromPoint(left + 4, top + height / 2));
  };
  return all('.finding[id]').map((finding) => {
    const seen = {};
    for (const link of all('nav a', finding)) {
      link.click();
      const lane = document.querySelector('.lane:target');
      const mark = all('.mark.chosen').find((mark) => isInView(mark.firstChild));
      if (lane && isInView(lane)) seen.request = lane.firstChild.lastChild.textContent;
      else if (mark) seen.percent = [mark.offsetLeft, mark.offsetLeft + mark.offsetWidth].map((px) => Math.round((100 * px) / mark.parentNode.offsetWidth));
    }
    return seen;
  });
}

/** What does not fit the window. */
function findLayoutFaults() {
  const hidesNames = (holder) => {
    holder.scrollLeft = holder.scrollWidth;
    const [name, frame] = [holder.querySelector('td'), holder].map((it) => it.getBoundingClientRect());
    const hides = holder.scrollLeft > 0 && (name.left < frame.left || name.width > 0.6 * frame.width);
    holder.scrollLeft = 0;
    return hides;
  };
  const isNarrow = (track) => track.offsetWidth < Math.min(250, 0.4 * track.parentNode.offsetWidth) || track.offsetWidth < 100;
  const faults = [
    ...(document.documentElement.scrollWidth > innerWidth ? ['the page is too wide'] : []),
    ...all('.track').filter(isNarrow).map((track) => `a narrow bar in ${sectionOf(track)}`),
    ...all('.name, td').filter((name) => name.scrollWidth > name.clientWidth + 1).map((name) => `a cut name in ${sectionOf(name)}`),
    ...all('.scroll').filter(hidesNames).map((holder) => `names out of view in ${sectionOf(holder)}`),
    ...cutLabels.values().map((label) => `the cut label ${label}`),
  ];
  cutLabels.clear();
  return [...new Set(faults)].map((fault) => `${fault} at ${innerWidth} px`);
}

async function settle(page) {
  await page.waitForFunction(() => all('.chart').every((chart) => chart.querySelector('.uplot canvas')?.clientWidth === chart.clientWidth));
  await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))));
}

/** Returns the page's background in each colour scheme. */
async function photograph(page, device, screenshotDir) {
  const backgrounds = [];
  for (const colorScheme of ['dark', 'light']) {
    await page.emulateMedia({ colorScheme });
    await settle(page);
    backgrounds.push(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    if (screenshotDir) await page.screenshot({ path: path.join(screenshotDir, `${device}-${colorScheme}.png`), fullPage: true });
  }
  return backgrounds;
}

/** The page may ask for nothing, must log no error, and must fit both a phone and a desktop. */
exports.useReport = async (page, address, screenshotDir) => {
  const problems = [];
  page.on('request', (request) => request.url() === address || problems.push(`request for ${request.url()}`));
  page.on('pageerror', (error) => problems.push(error.stack));
  page.on('console', (message) => message.type() === 'error' && problems.push(message.text()));
  await page.addInitScript(addHelpers);
  await page.setViewportSize(PHONE);
  await page.goto(address);
  await photograph(page, 'phone', screenshotDir);
  problems.push(...await page.evaluate(findLayoutFaults));

  await page.setViewportSize(DESKTOP);
  const backgrounds = await photograph(page, 'desktop', screenshotDir);
  problems.push(...await page.evaluate(findLayoutFaults));
  const seen = { ...await page.evaluate(readContent), waterfall: await page.evaluate(readWaterfall), charts: await page.evaluate(readCharts) };

  await page.setViewportSize(PHONE);
  await settle(page);
  const links = await page.evaluate(followFindings);
  return { ok: problems.length === 0, problems, backgrounds, links, ...seen };
};
