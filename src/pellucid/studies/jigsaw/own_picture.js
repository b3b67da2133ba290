"use strict";

// The reader's own picture as the explorer's first puzzle, with the views that explorer.py gives the others.
class OwnPicture {
  constructor(block) {
    const data = JSON.parse(block.firstElementChild.textContent);
    Object.assign(this, data.live, { choices: data.choices, solver: new JigsawModel(data.live), scenes: [] });
    const draw = showGrids(block, data, () => [...this.scenes, ...data.scenes]);
    Picture.listen(block.querySelector(".drop"), this.across * this.patchSize, (planes, name) => {
      const { scene, wrong } = this.puzzle(planes, name);
      this.scenes = [scene];
      draw();
      const count = this.across ** 2;
      return `${wrong ? `${count - wrong} of ${count}` : `All ${count}`} patches of your picture are put in the right place. It is the first puzzle below.`;
    });
  }

  // (patch, channel, row, column), in order.
  cut(colours) {
    const grey = () => colours[0].map((row, y) => row.map((_, x) => Math.round(Rows.dot(this.luma, colours.map((plane) => plane[y][x])))));
    const planes = this.luma ? [grey()] : colours;
    const size = this.patchSize;
    return Array.from({ length: this.across ** 2 }, (_, place) => {
      const top = Math.floor(place / this.across) * size;
      const left = (place % this.across) * size;
      return planes.map((plane) => plane.slice(top, top + size).map((row) => row.slice(left, left + size)));
    });
  }

  puzzle(planes, name) {
    const inOrder = this.cut(planes);
    const draws = inOrder.map(Math.random);
    const truth = [...inOrder.keys()].sort((a, b) => draws[a] - draws[b]);
    const patches = truth.map((place) => inOrder[place]);
    const seen = this.solver.look(patches.map((patch) => patch.map((plane) => Rows.each(plane, (level) => level / 255))));
    const placements = { argmax: seen.logits.map(Rows.argmax), matching: OwnPicture.match(seen.logits) };
    const grids = [
      this.#grid("Original", truth, (place) => ({ note: `Belongs in ${this.#placeName(place)}.` })),
      this.#grid("Shuffled", [...truth.keys()], () => ({})),
      ...Object.entries(placements).map(([method, got]) => this.#reassembled(truth, got, seen.probabilities, method)),
    ];
    const scene = { title: name, grids, pictures: patches.map(Picture.url), overlays: this.#overlays(seen.attention) };
    return { scene, wrong: placements.argmax.filter((place, slot) => place !== truth[slot]).length };
  }

  #placeName(place) {
    return `row ${Math.floor(place / this.across) + 1}, column ${(place % this.across) + 1}`;
  }

  #grid(title, places, more) {
    const cells = places.map((place, slot) => ({ place, link: slot, picture: slot, ...more(place, slot) }));
    return { title, rows: this.across, columns: this.across, cells };
  }

  #reassembled(truth, got, probabilities, method) {
    const wrong = got.filter((place, slot) => place !== truth[slot]).length;
    const grid = this.#grid(wrong ? `Reassembled: ${wrong} wrong` : "Reassembled", got, (place, slot) => {
      const faults = { wrong: place !== truth[slot], doubled: got.indexOf(place) !== got.lastIndexOf(place) };
      const note = `Put in ${this.#placeName(place)}, with probability ${probabilities[slot][place].toFixed(3)}.`;
      return { marks: Object.keys(faults).filter((fault) => faults[fault]), note };
    });
    return { ...grid, when: [{ Placement: [method] }] };
  }

  #overlays(attention) {
    const { table, transposed } = JigsawModel;
    const count = this.across ** 2;
    const over = (heads, combine) => table(count, count, (query, key) => combine(heads.map((head) => head[query][key])));
    if (this.choices.Side) {
      const bySide = [over(attention[0], (chances) => Math.max(...chances)), ...attention[0]];
      return bySide.map((values, index) => ({ values, when: [{ Side: [this.choices.Side[index]] }] }));
    }
    const layers = attention.map((heads) => [over(heads, (shares) => Rows.sum(shares) / shares.length), ...heads]);
    // At each layer, half of a patch's stream is taken to stay.
    const accumulated = layers[0].map((_, head) => layers.reduce((total, heads) => {
      const columns = transposed(total);
      return table(count, count, (query, key) => (Rows.dot(heads[head][query], columns[key]) + total[query][key]) / 2);
    }, table(count, count, (query, key) => Number(query === key))));
    return [...layers, accumulated].flatMap((heads, layer) => (
      heads.map((values, head) => ({ values, when: [{ Layer: [this.choices.Layer[layer]], Head: [this.choices.Head[head]] }] }))
    ));
  }

  // Each patch's place, in the permutation with the greatest total logit (the Hungarian method).
  // Patches are added one at a time, each along the cheapest chain of patches that give way.
  static match(logits) {
    const count = logits.length;
    const holder = Array(count + 1).fill(-1); // The patch in each place. The last is where a new one waits.
    const patchPrice = Array(count).fill(0);
    const placePrice = Array(count + 1).fill(0);
    for (let patch = 0; patch < count; patch++) {
      holder[count] = patch;
      const cheapest = Array(count).fill(Infinity), reachedFrom = [], visited = new Set();
      let place = count;
      while (holder[place] >= 0) {
        visited.add(place);
        const open = [...cheapest.keys()].filter((other) => !visited.has(other));
        for (const other of open) {
          const cost = -logits[holder[place]][other] - patchPrice[holder[place]] - placePrice[other];
          if (cost < cheapest[other]) [cheapest[other], reachedFrom[other]] = [cost, place];
        }
        place = open.reduce((best, other) => (cheapest[other] < cheapest[best] ? other : best));
        const rise = cheapest[place];
        for (const other of open) cheapest[other] -= rise;
        for (const other of visited) {
          patchPrice[holder[other]] += rise;
          placePrice[other] -= rise;
        }
      }
      for (; place !== count; place = reachedFrom[place]) holder[place] = holder[reachedFrom[place]];
    }
    return logits.map((_, patch) => holder.indexOf(patch));
  }
}

const ownPictures = Array.from(document.querySelectorAll(".grids.with-picture"), (block) => new OwnPicture(block));
