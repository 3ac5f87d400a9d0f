import { expect, test } from 'vitest';
import { proxyFor } from '../../../src/storage/http/proxy.js';

const urlFor = (target: string, env: object) => proxyFor(new URL(target), env)?.url ?? null;

test.each([
  ['https://s', { HTTPS_PROXY: 'http://p:3128' }, 'http://p:3128'],
  ['https://s', { https_proxy: 'low:1', HTTPS_PROXY: 'up:1', ALL_PROXY: 'all:1' }, 'http://low:1'],
  ['https://s', { https_proxy: '', HTTPS_PROXY: ' HTTP://p:80/\r' }, 'http://p:80'],
  ['https://s', { HTTP_PROXY: 'p:1' }, null],
  ['http://s', { HTTPS_PROXY: 'p:1' }, null],
  ['http://s', { HTTP_PROXY: 'p' }, 'http://p:1080'],
  ['http://s', { all_proxy: 'https://[::1]' }, 'https://[::1]:443'],
  ['http://127.0.0.1:9000', { HTTP_PROXY: 'p:1' }, 'http://p:1'],
  ['https://s', { HTTPS_PROXY: 'p:1', no_proxy: 'other', NO_PROXY: 's' }, 'http://p:1'],
  ['https://s', { ALL_PROXY: 'socks5://p', NO_PROXY: 's' }, null],
])('%s under %j goes through %s', (target, env, expected) => {
  expect(urlFor(target, env)).toBe(expected);
});

test.each([
  ['*', 'any', true],
  ['example.com', 'example.com', true],
  ['example.com', 'a.b.example.com', true],
  ['.Example.com.', 'example.com.', true],
  ['*.example.com', 'a.example.com', true],
  ['example.com', 'notexample.com', false],
  ['example.com', 'example.com.org', false],
  ['a, b  store,,', 'store', true],
  [',.', 'store', false],
  ['store:9000', 'store:9000', true],
  ['store:9000', 'store', false],
  ['store:443', 'store', true],
  ['10.1.2.3', '10.1.2.3', true],
  ['2.3', '10.1.2.3', false],
  ['10.0.0.0/8', '10.1.2.3', true],
  ['10.0.0.0/16,10.0.0.0/99', '10.1.2.3', false],
  ['::1', '[::1]', true],
  ['[::1]:9000', '[::1]:9000', true],
  ['fd00::/8', '[fd12::1]', true],
  ['localhost', '127.0.0.1', false],
])('NO_PROXY=%s covers %s: %s', (NO_PROXY, host, isExempt) => {
  expect(urlFor(`https://${host}`, { HTTPS_PROXY: 'p:1', NO_PROXY }) === null).toBe(isExempt);
});

test.each(['169.254.169.254', '169.254.170.2', '[fd00:ec2::254]'])(
  'the credential service at %s has no proxy',
  (host) => {
    expect(urlFor(`http://${host}`, { HTTP_PROXY: 'p:1' })).toBeNull();
  },
);

test.each([
  ['me:p%40ss%3A@p:1', 'me:p@ss:'],
  ['http://me:p@ss/#?100%@p:1', 'me:p@ss/#?100%'],
  ['http://CORP\\me@p:1', 'CORP\\me:'],
])('%s logs in as %s', (HTTPS_PROXY, login) => {
  const { url, headers } = proxyFor(new URL('https://s'), { HTTPS_PROXY });
  expect([url, headers]).toEqual(['http://p:1', { 'proxy-authorization': `Basic ${btoa(login)}` }]);
});

test.each([
  ['socks5://me:hunter2@p:1', 'socks5:// proxies are not supported'],
  ['http://me:hunter2@p:99999', 'it is not the address of a proxy'],
  ['http://me:hunter2', 'it is not the address of a proxy'],
])('%s is refused without being repeated', (HTTPS_PROXY, why) => {
  expect(() => urlFor('https://s', { HTTPS_PROXY })).toThrow(new RegExp(`^cannot use HTTPS_PROXY: ${why}$`));
});
