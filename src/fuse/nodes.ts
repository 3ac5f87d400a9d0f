const ROOT = 1;

/** A file or directory that the kernel knows by a number. */
export class Node<Open> {
  readonly id: number;
  parent: Node<Open> | null;
  name: string;
  lookups = 0;
  children: Map<string, Node<Open>> | undefined;
  /** Set while the file is open, however often. */
  open: Open | undefined;

  constructor(id: number, parent: Node<Open> | null, name: string) {
    this.id = id;
    this.parent = parent;
    this.name = name;
  }

  /** Below the mount point, with a leading slash; empty for that itself. Null once it has been removed. */
  get path(): string | null {
    if (this.id === ROOT) return '';
    const above = this.parent?.path ?? null;
    return above === null ? null : `${above}/${this.name}`;
  }
}

/** All that the kernel has looked up and not yet forgotten. */
export class Nodes<Open> {
  readonly #byId = new Map([[ROOT, new Node<Open>(ROOT, null, '')]]);
  #nextId = ROOT + 1;

  at(id: number): Node<Open> {
    return this.#byId.get(id) as Node<Open>;
  }

  lookUp(parent: Node<Open>, name: string): Node<Open> {
    const node = parent.children?.get(name) ?? new Node(this.#nextId++, parent, name);
    node.lookups++;
    this.#byId.set(node.id, node);
    attach(node, parent, name);
    return node;
  }

  forget(id: number, lookups: number): void {
    const node = this.#byId.get(id);
    if (!node || id === ROOT) return;
    node.lookups -= lookups;
    if (node.lookups > 0) return;
    this.#byId.delete(id);
    node.parent?.children?.delete(node.name);
  }

  remove(parent: Node<Open>, name: string): Node<Open> | undefined {
    const node = parent.children?.get(name);
    parent.children?.delete(name);
    if (node) node.parent = null;
    return node;
  }

  move(parent: Node<Open>, name: string, newParent: Node<Open>, newName: string): void {
    const node = this.remove(parent, name);
    this.remove(newParent, newName);
    if (node) attach(node, newParent, newName);
  }
}

function attach<Open>(node: Node<Open>, parent: Node<Open>, name: string): void {
  node.parent = parent;
  node.name = name;
  parent.children ??= new Map();
  parent.children.set(name, node);
}
