// The open thread is in the URL's fragment, which reaches no server's log.

export const addressOf = (threadId) => `#${new URLSearchParams({ thread: threadId })}`;

export const threadInAddress = () => new URLSearchParams(location.hash.slice(1)).get("thread");
