// node examples/upload-file.js FILE BUCKET KEY
// Uploads a file of up to 5 GiB with the AWS SDK's own client, and leaves the page cache as it was.
import { stat } from 'node:fs/promises';
import { PutObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { createDirectReadStream } from 'direct-backup';

const [path, Bucket, Key] = process.argv.slice(2);
const { size } = await stat(path);
const s3 = new S3Client({ forcePathStyle: Boolean(process.env.AWS_ENDPOINT_URL) });
await s3.send(new PutObjectCommand({ Bucket, Key, Body: createDirectReadStream(path), ContentLength: size }));
s3.destroy();
