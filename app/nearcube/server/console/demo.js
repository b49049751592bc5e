// Made-up songs: each is its genre's vector, plus its style's, plus noise.

import { call, pathOf } from "./api.js";

const GENRES = ["jazz", "rock", "folk", "soul", "techno", "opera", "blues", "reggae"];
const [SONGS, BATCH, DIM, STYLES] = [20_000, 5000, 32, 160];

export async function createDemo(name) {
  let state = 1;
  const uniform = () => (state = (state * 48271) % 2147483647) / 2147483647;
  const normal = () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
  const near = (centre, spread) => centre.map((value) => Math.round((value + spread * normal()) * 1000) / 1000);
  const genres = GENRES.map(() => near(Array(DIM).fill(0), 1));
  const styles = Array.from({ length: STYLES }, (_, style) => near(genres[style % GENRES.length], 0.6));
  const song = (number) => ({
    id: `song-${number}`,
    vector: near(styles[number % STYLES], 0.55),
    metadata: { genre: GENRES[number % GENRES.length], year: 1950 + Math.floor(75 * uniform()) },
  });
  await call("PUT", pathOf(name), { dim: DIM, metric: "cosine" });
  for (let first = 0; first < SONGS; first += BATCH) {
    await call("POST", `${pathOf(name)}/points`, { points: Array.from({ length: BATCH }, (_, n) => song(first + n)) });
  }
}
