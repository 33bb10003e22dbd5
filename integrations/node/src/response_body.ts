type Read = ReturnType<ReadableStreamDefaultReader["read"]>;

/** The body of a handler's response, which may be a stream or may be there already. */
export class ResponseBody {
  readonly #reader: ReadableStreamDefaultReader;
  /** Reads that `whole` has started, and that `stream` has yet to pass on. */
  readonly #readAhead: Read[] = [];

  constructor(body: ReadableStream) {
    this.#reader = body.getReader();
  }

  /** Its bytes, if they are all there in one piece, as those of a string or a buffer are. */
  async whole(): Promise<Uint8Array | undefined> {
    this.#readAhead.push(this.#reader.read(), this.#reader.read());
    let timer;
    const notYet = new Promise<undefined>((resolve) => (timer = setTimeout(resolve, 0, undefined)));
    const reads = await Promise.race([Promise.all(this.#readAhead).catch(() => undefined), notYet]);
    clearTimeout(timer);
    if (!reads?.[1]?.done) return undefined;
    const bytes: unknown = reads[0]?.value ?? new Uint8Array();
    return bytes instanceof Uint8Array ? bytes : undefined;
  }

  /** `end` is awaited before the stream closes, since a serverless host may freeze us after that. */
  stream(end: () => Promise<void>): ReadableStream {
    return new ReadableStream(
      {
        pull: async (controller) => {
          const read = this.#readAhead.shift() ?? this.#reader.read();
          const part = await read.catch(async (error: unknown) => {
            await end();
            throw error;
          });
          if (!part.done) {
            controller.enqueue(part.value);
            return;
          }
          await end();
          controller.close();
        },
        cancel: (reason) => this.#reader.cancel(reason).finally(end),
      },
      { highWaterMark: 0 },
    );
  }
}
