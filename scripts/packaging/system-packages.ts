// Neither has a script or a configuration file, so installing and removing change nothing but the files below.
import { mkdir, rename, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { PACKAGE } from './about.js';
import { INSTALL_DIR } from './runtime.js';
import { type Architecture, OLDEST_GLIBC, run } from './toolchain.js';

const { name, version, summary, description } = PACKAGE;

/** `installation` is a self-contained one. */
export async function packDeb(installation: string, target: Architecture, outputDir: string): Promise<void> {
  const root = await layOut(installation, 'deb');
  await rename(join(root, 'usr/share/zsh/site-functions'), join(root, 'usr/share/zsh/vendor-completions'));
  // Minimal images leave out all of /usr/share/doc but this.
  await rename(join(root, `usr/share/doc/${name}/LICENSE`), join(root, `usr/share/doc/${name}/copyright`));
  await symlink('copyright', join(root, `usr/share/doc/${name}/LICENSE`));
  const control = {
    Package: name,
    Version: `${version}-1`,
    Architecture: target.debian,
    Maintainer: PACKAGE.maintainer,
    'Installed-Size': Number.parseInt(await run(['du', '-sk', root]), 10),
    Depends: `libc6 (>= ${OLDEST_GLIBC})`,
    Recommends: 'fuse3',
    Section: 'database',
    Priority: 'optional',
    Description: `${summary}\n${description}`.replaceAll('\n', '\n '),
  };
  await mkdir(join(root, 'DEBIAN'));
  const lines = Object.entries(control).map(([field, value]) => `${field}: ${value}\n`);
  await writeFile(join(root, 'DEBIAN/control'), lines.join(''));
  const sums = await run(['find', 'usr', '-type', 'f', '-exec', 'md5sum', '{}', '+'], { cwd: root });
  await writeFile(join(root, 'DEBIAN/md5sums'), sums);
  await run(['dpkg-deb', '--root-owner-group', '-Zgzip', '-z6', '--build', root, outputDir]);
}

export async function packRpm(installation: string, target: Architecture, outputDir: string): Promise<void> {
  const root = await layOut(installation, 'rpm');
  const spec = `${root}.spec`;
  await writeFile(
    spec,
    `Name: ${name}
Version: ${version}
Release: 1
Summary: ${summary}
License: ${PACKAGE.license}
# Its libraries are private, and must not stand in for the host's.
AutoReqProv: no
Requires: /bin/sh, coreutils, findutils, grep, sed, glibc >= ${OLDEST_GLIBC}
Recommends: fuse3

%description
${description}

%install
cp -al "$STAGED/." "%{buildroot}"

%files
%defattr(-,root,root,-)
${INSTALL_DIR}
/usr/bin/${name}
/usr/share/bash-completion/completions/${name}
/usr/share/fish/vendor_completions.d/${name}.fish
/usr/share/zsh/site-functions/_${name}
%doc /usr/share/man/man1/*
%doc /usr/share/doc/${name}
`,
  );
  const macros = {
    _topdir: `${root}-work`,
    _rpmdir: outputDir,
    _rpmfilename: '%%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm',
    _binary_payload: 'w6.gzdio',
    _buildhost: 'localhost',
    _build_id_links: 'none',
    // The files are final, and stripping node again would outdate the command's compiled form.
    __os_install_post: '%{nil}',
  };
  const defines = Object.entries(macros).map(([macro, value]) => `--define=${macro} ${value}`);
  await run(['rpmbuild', '-bb', `--target=${target.gnu}-linux`, ...defines, spec], { env: { STAGED: root } });
}

/** Makes a root directory beside the installation, with its files where a system has them. */
async function layOut(installation: string, kind: string): Promise<string> {
  const root = `${installation}-${kind}`;
  const installed = join(root, INSTALL_DIR);
  await mkdir(dirname(installed), { recursive: true });
  await run(['cp', '-al', installation, installed]);
  await rename(join(installed, 'share'), join(root, 'usr/share'));
  await mkdir(join(root, 'usr/bin'));
  await symlink(`../lib/${name}/bin/${name}`, join(root, 'usr/bin', name));
  return root;
}
