// Polling with an adaptive interval.

/** A slow response indicates a busy orchestrator, so the next request is delayed by this multiple of its latency. */
const DELAY_FACTOR = 10;
const MAX_DELAY_MS = 15_000;

const refreshEvents = new EventTarget();

/** Triggers every poll immediately. */
export function refreshPolls() {
  refreshEvents.dispatchEvent(new Event("refresh"));
}

document.addEventListener("visibilitychange", refreshPolls);

/**
 * Calls `callback` repeatedly, never concurrently, while the tab is visible.
 * @param {() => Promise<void>} callback @param {number} intervalMs @param {AbortSignal} [signal]
 */
export async function poll(callback, intervalMs, signal) {
  for (let isFirstCall = true; !signal?.aborted; isFirstCall = false) {
    const { promise: nextPoll, resolve: resume } = Promise.withResolvers();
    refreshEvents.addEventListener("refresh", resume);
    const startTime = performance.now();
    if (isFirstCall || !document.hidden) await callback();
    const delayMs = Math.min(DELAY_FACTOR * (performance.now() - startTime), MAX_DELAY_MS);
    setTimeout(resume, Math.max(intervalMs, delayMs));
    await nextPoll;
    refreshEvents.removeEventListener("refresh", resume);
  }
}
