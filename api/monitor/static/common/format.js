export const whole = (number) => Math.round(number).toLocaleString("en");

export const percent = (part, all) => (all ? `${Math.round((100 * part) / all)}%` : "–");

export const size = (bytes) => (bytes < 1e9 ? `${whole(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);

export const facts = (...parts) => parts.filter(Boolean).join(" · ");

export const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);
