package argument

// CursorArgument names the cursor of a consume.
const CursorArgument = "x-stream-cursor"
