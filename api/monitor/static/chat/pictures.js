// The data of attached pictures, as data URLs. A conversation holds only `{ id, name }` for each, and the
// data is in IndexedDB, since a few photos would fill localStorage.

import { element } from "../common/dom.js";
import { Problem } from "../common/server.js";
import { newId, picturesIn } from "./conversation.js";
import { redraw, state } from "./state.js";

const STORE = "pictures";
// Until then, an undo or another tab may still want a picture that no saved conversation has.
const SPARED_MS = 24 * 3600 * 1000;
// Every turn sends all pictures again, in a body of at most 16 MiB.
const MAX_BYTES = 1_000_000;
// As much as the server keeps. A limit on the longer side alone would make a long screenshot illegible.
const MAX_PIXELS = 2048 * 2048;
const MAX_SIDE = 8192;
const SENT_AS_IT_IS = ["image/png", "image/jpeg", "image/webp", "image/gif"];

/** By id: the data URL, null if the browser has lost it, or undefined while it is being read. */
const urls = new Map();

const resultOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const opening = indexedDB.open("llamarelay", 1);
opening.onupgradeneeded = () => opening.result.createObjectStore(STORE).createIndex("added", "added");
const database = resultOf(opening);
const store = async (mode) => (await database).transaction(STORE, mode).objectStore(STORE);

/** The first call for a picture begins to read it, and the page is drawn again when it is there. */
export function urlOf({ id }) {
  if (!urls.has(id)) read(id);
  return urls.get(id);
}

async function read(id) {
  urls.set(id, undefined);
  const record = await store()
    .then((pictures) => resultOf(pictures.get(id)))
    .catch(() => null);
  urls.set(id, record?.url ?? null);
  redraw();
}

/** Changes when one of the pictures has been read, so that a view knows when to draw them anew. */
export const signatureOf = (pictures = []) =>
  pictures.map((picture) => `${picture.id} ${typeof urlOf(picture)}`).join();

export function pictureView(picture) {
  const url = urlOf(picture);
  if (url) return element("img", { src: url, alt: picture.name, title: picture.name });
  return element("span", "quiet", url === null ? `${picture.name} is no longer in this browser` : "…");
}

/** Returns the new picture. Throws a Problem if the file is none, or cannot be stored. */
export async function keep(file) {
  const id = newId();
  const url = await dataUrlOf(await sendable(file));
  try {
    const { transaction } = (await store("readwrite")).put({ url, added: Date.now() }, id);
    await new Promise((resolve, reject) => Object.assign(transaction, { oncomplete: resolve, onabort: reject }));
  } catch {
    throw new Problem(`This browser's storage has no room for ${file.name}.`);
  }
  urls.set(id, url);
  return { id, name: file.name };
}

/** A large picture, or one that only the browser can read, is drawn anew: upright and on white. */
async function sendable(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Problem(`${file.name} is not a picture that this browser can read.`);
  });
  const { width, height } = bitmap;
  const scale = Math.min(Math.sqrt(MAX_PIXELS / (width * height)), MAX_SIDE / Math.max(width, height), 1);
  if (scale === 1 && file.size <= MAX_BYTES && SENT_AS_IT_IS.includes(file.type)) return file;
  const canvas = new OffscreenCanvas(...[width, height].map((side) => Math.max(Math.floor(side * scale), 1)));
  const context = canvas.getContext("2d");
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 });
}

function dataUrlOf(blob) {
  const reader = new FileReader();
  reader.readAsDataURL(blob);
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
  });
}

async function eraseUnused() {
  const pictures = await store("readwrite");
  const old = await resultOf(pictures.index("added").getAllKeys(IDBKeyRange.upperBound(Date.now() - SPARED_MS)));
  const used = new Set([...state.conversations.values()].flatMap(picturesIn).map(({ id }) => id));
  for (const id of old) if (!used.has(id)) pictures.delete(id);
}

eraseUnused();
